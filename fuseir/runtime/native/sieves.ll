; Tests each argument against its `Sieve`, which `runtime/shortcut.py` describes.

define internal i1 @pass_sieves(ptr %table, ptr %arguments, i64 %count) {
entry:
  %sieves = call ptr @PyBytes_AsString(ptr %table)
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %look]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %look, label %done
look:
  %sieve = getelementptr [$sieve.words x i64], ptr %sieves, i64 %index
  %argument = call ptr @pointer(ptr %arguments, i64 %index)
  %passes = call i1 @passes_sieve(ptr %sieve, ptr %argument)
  %next = add i64 %index, 1
  br i1 %passes, label %test, label %done
done:
  %is_all = phi i1 [true, %test], [false, %look]
  ret i1 %is_all
}

define internal i1 @passes_sieve(ptr %sieve, ptr %object) alwaysinline {
entry:
  %overflow = alloca i32
  %type = call ptr @pointer(ptr %object, i64 $object.type)
  %wanted = call ptr @pointer(ptr %sieve, i64 $sieve.type)
  %has_type = icmp eq ptr %type, %wanted
  br i1 %has_type, label %typed, label %refuse
typed:
  %is_array = call i64 @word(ptr %sieve, i64 $sieve.is_array)
  %has_shape = icmp ne i64 %is_array, 0
  br i1 %has_shape, label %array, label %not_array
not_array:
  %is_int = icmp eq ptr %type, @PyLong_Type
  br i1 %is_int, label %int, label %accept
int:
  %number = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  %sign = load i32, ptr %overflow
  %wide_sign = sext i32 %sign to i64
  %far = mul i64 %wide_sign, 9223372036854775807
  %fits = icmp eq i32 %sign, 0
  %clamped = select i1 %fits, i64 %number, i64 %far
  br label %compare
array:
  %rank_place = call ptr @at(ptr %object, i64 $array.rank)
  %narrow_rank = load i32, ptr %rank_place
  %rank = zext i32 %narrow_rank to i64
  %shape = call ptr @pointer(ptr %object, i64 $array.shape)
  br label %test
test:
  %axis = phi i64 [0, %array], [%next, %multiply]
  %elements = phi i64 [1, %array], [%product, %multiply]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %multiply, label %compare
multiply:
  %extent = call i64 @word(ptr %shape, i64 %axis)
  %product = mul i64 %elements, %extent
  %next = add i64 %axis, 1
  br label %test
compare:
  %size = phi i64 [%clamped, %int], [%elements, %test]
  %least = call i64 @word(ptr %sieve, i64 $sieve.least)
  %most = call i64 @word(ptr %sieve, i64 $sieve.most)
  %is_enough = icmp sge i64 %size, %least
  %is_within = icmp sle i64 %size, %most
  %passes = and i1 %is_enough, %is_within
  ret i1 %passes
accept:
  ret i1 true
refuse:
  ret i1 false
}
