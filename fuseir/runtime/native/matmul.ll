declare i32 @fuseir_library(ptr, i64, ptr)

define i32 @fuseir_matmul(ptr %frame, i64 %dtype, i64 %m, i64 %n, i64 %k,
    ptr %a, i64 %a_row, i64 %a_column, ptr %b, i64 %b_row, i64 %b_column, ptr %c) {
  %descriptors = alloca [23 x i64]
  call void @set_word(ptr %descriptors, i64 0, i64 2)
  call void @set_word(ptr %descriptors, i64 1, i64 1)
  %first = call ptr @at(ptr %descriptors, i64 2)
  %second = call ptr @describe(ptr %first, i64 %dtype, ptr %a, i64 %m, i64 %k, i64 %a_row, i64 %a_column)
  %third = call ptr @describe(ptr %second, i64 %dtype, ptr %b, i64 %k, i64 %n, i64 %b_row, i64 %b_column)
  call ptr @describe(ptr %third, i64 %dtype, ptr %c, i64 %m, i64 %n, i64 %n, i64 1)
  %status = call i32 @fuseir_library(ptr %frame, i64 $FALLBACK_ROUTINE, ptr %descriptors)
  ret i32 %status
}

define internal ptr @describe(ptr %place, i64 %dtype, ptr %data, i64 %rows, i64 %columns, i64 %down, i64 %across) {
  call void @set_word(ptr %place, i64 0, i64 %dtype)
  call void @set_word(ptr %place, i64 1, i64 2)
  call void @set_pointer(ptr %place, i64 2, ptr %data)
  call void @set_word(ptr %place, i64 3, i64 %rows)
  call void @set_word(ptr %place, i64 4, i64 %columns)
  call void @set_word(ptr %place, i64 5, i64 %down)
  call void @set_word(ptr %place, i64 6, i64 %across)
  %end = call ptr @at(ptr %place, i64 7)
  ret ptr %end
}
