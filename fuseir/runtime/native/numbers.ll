; Calls a routine that takes and gives Python's numbers, such as `math.gamma`, without making arrays of them.

declare double @PyFloat_AsDouble(ptr)

; False for other operands or another result, and for an error. The routine is pure, so the general call can then repeat it.
define internal i1 @call_on_numbers(ptr %function, ptr %descriptors) {
entry:
  %overflow = alloca i32
  %count = call i64 @word(ptr %descriptors, i64 0)
  %output_count = call i64 @word(ptr %descriptors, i64 1)
  %first = call ptr @at(ptr %descriptors, i64 2)
  %operands = call ptr @PyTuple_New(i64 %count)
  %no_tuple = icmp eq ptr %operands, null
  br i1 %no_tuple, label %failed, label %test
test:
  %index = phi i64 [0, %entry], [%next, %keep]
  %descriptor = phi ptr [%first, %entry], [%following, %keep]
  %code = call i64 @word(ptr %descriptor, i64 0)
  %rank = call i64 @word(ptr %descriptor, i64 1)
  %data = call ptr @pointer(ptr %descriptor, i64 2)
  %more = icmp slt i64 %index, %count
  br i1 %more, label %make, label %call
make:
  %operand = call ptr @as_numbers(ptr %descriptor)
  %no_operand = icmp eq ptr %operand, null
  br i1 %no_operand, label %discard, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %operands, i64 %index, ptr %operand)
  %extents = call ptr @at(ptr %descriptor, i64 3)
  %following = getelementptr [2 x i64], ptr %extents, i64 %rank
  %next = add i64 %index, 1
  br label %test
discard:
  call void @Py_DecRef(ptr %operands)
  br label %failed
call:
  %result = call ptr @PyObject_Call(ptr %function, ptr %operands, ptr null)
  call void @Py_DecRef(ptr %operands)
  %raised = icmp eq ptr %result, null
  br i1 %raised, label %failed, label %returned
returned:
  %type = call ptr @pointer(ptr %result, i64 $object.type)
  %is_float = icmp eq ptr %type, @PyFloat_Type
  %is_int = icmp eq ptr %type, @PyLong_Type
  %found = select i1 %is_float, i64 $F64, i64 $I64
  %is_number = or i1 %is_float, %is_int
  %has_code = icmp eq i64 %code, %found
  %is_scalar = icmp eq i64 %rank, 0
  %is_lone = icmp eq i64 %output_count, 1
  %has_type = and i1 %is_number, %has_code
  %has_shape = and i1 %is_scalar, %is_lone
  %is_declared = and i1 %has_type, %has_shape
  br i1 %is_declared, label %choose, label %done
choose:
  br i1 %is_float, label %float, label %int
float:
  %number = call double @PyFloat_AsDouble(ptr %result)
  store double %number, ptr %data
  br label %done
int:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %result, ptr %overflow)
  store i64 %integer, ptr %data
  %excess = load i32, ptr %overflow
  %fits = icmp eq i32 %excess, 0
  br label %done
done:
  %is_stored = phi i1 [false, %returned], [true, %float], [%fits, %int]
  call void @Py_DecRef(ptr %result)
  ret i1 %is_stored
failed:
  call void @PyErr_Clear()
  ret i1 false
}

; An int, a float or a tuple of floats; else null.
define internal ptr @as_numbers(ptr %descriptor) alwaysinline {
entry:
  %code = call i64 @word(ptr %descriptor, i64 0)
  %rank = call i64 @word(ptr %descriptor, i64 1)
  %data = call ptr @pointer(ptr %descriptor, i64 2)
  switch i64 %code, label %none [i64 $I64, label %ints
                                 i64 $F64, label %floats]
ints:
  %is_scalar = icmp eq i64 %rank, 0
  br i1 %is_scalar, label %int, label %none
int:
  %integer = load i64, ptr %data
  %as_int = call ptr @PyLong_FromLongLong(i64 %integer)
  ret ptr %as_int
floats:
  switch i64 %rank, label %none [i64 0, label %float
                                 i64 1, label %vector]
float:
  %number = load double, ptr %data
  %as_float = call ptr @PyFloat_FromDouble(double %number)
  ret ptr %as_float
vector:
  %length = call i64 @word(ptr %descriptor, i64 3)
  %stride = call i64 @word(ptr %descriptor, i64 4)
  %tuple = call ptr @PyTuple_New(i64 %length)
  %no_tuple = icmp eq ptr %tuple, null
  br i1 %no_tuple, label %none, label %test
test:
  %index = phi i64 [0, %vector], [%next, %keep]
  %more = icmp slt i64 %index, %length
  br i1 %more, label %make, label %done
make:
  %offset = mul i64 %index, %stride
  %place = call ptr @at(ptr %data, i64 %offset)
  %element = load double, ptr %place
  %item = call ptr @PyFloat_FromDouble(double %element)
  %no_item = icmp eq ptr %item, null
  br i1 %no_item, label %discard, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %index, ptr %item)
  %next = add i64 %index, 1
  br label %test
discard:
  call void @Py_DecRef(ptr %tuple)
  br label %none
done:
  ret ptr %tuple
none:
  ret ptr null
}
