; `fuseir_library` for a program whose library is a `Routines`: a loop may call one on each trip.

declare void @fuseir_take_gil(ptr)
declare i64 @PyLong_AsLongLong(ptr)
declare ptr @PyObject_Call(ptr, ptr, ptr)
declare ptr @PyObject_CallFunctionObjArgs(ptr, ...)
declare ptr @PyContext_Copy(ptr)
declare i32 @PyContext_Enter(ptr)
declare i32 @PyContext_Exit(ptr)
declare i32 @PyArray_CopyInto(ptr, ptr)
declare i32 @memcmp(ptr, ptr, i64)

@PyTuple_Type = external global i8
@name_of_library = external global i8

define i32 @fuseir_call_routine(ptr %frame, i64 %number, ptr %descriptors) {
entry:
  %cursor = alloca ptr
  call void @fuseir_take_gil(ptr %frame)
  %program = call ptr @pointer(ptr %frame, i64 $frame.program)
  %library = call ptr @PyObject_GetAttr(ptr %program, ptr @name_of_library)
  call void @Py_DecRef(ptr %library) ; the program keeps it
  %routines = call ptr @item(ptr %library, i64 $library.routines)
  %routine = call ptr @item(ptr %routines, i64 %number)
  %on_numbers = call ptr @item(ptr %routine, i64 $routine.on_numbers)
  %takes_arrays = icmp eq ptr %on_numbers, @_Py_NoneStruct
  br i1 %takes_arrays, label %view, label %numbers
numbers:
  %is_done = call i1 @call_on_numbers(ptr %on_numbers, ptr %descriptors)
  br i1 %is_done, label %done, label %view
view:
  %kinds = call ptr @item(ptr %library, i64 $library.kinds)
  %input_count = call i64 @word(ptr %descriptors, i64 0)
  %output_count = call i64 @word(ptr %descriptors, i64 1)
  %first = call ptr @at(ptr %descriptors, i64 2)
  store ptr %first, ptr %cursor
  %inputs = call ptr @next_views(ptr %kinds, ptr %cursor, i64 %input_count, i32 0)
  %no_inputs = icmp eq ptr %inputs, null
  br i1 %no_inputs, label %failed, label %call
call:
  %function = call ptr @item(ptr %routine, i64 $routine.function)
  %quiet = call ptr @item(ptr %library, i64 $library.quiet)
  %returned = call ptr @call_in_copy_of(ptr %quiet, ptr %function, ptr %inputs)
  call void @Py_DecRef(ptr %inputs)
  %raised = icmp eq ptr %returned, null
  br i1 %raised, label %failed, label %store
store:
  %is_stored = call i1 @store_results(ptr %kinds, ptr %routine, ptr %returned, ptr %cursor, i64 %output_count)
  call void @Py_DecRef(ptr %returned)
  br i1 %is_stored, label %done, label %failed
done:
  ret i32 $OK
failed:
  %clear_frames = call ptr @item(ptr %library, i64 $library.clear_frames)
  call void @clear_traceback(ptr %clear_frames)
  ret i32 $RAISED
}

define internal ptr @call_in_copy_of(ptr %original, ptr %function, ptr %arguments) alwaysinline {
  %context = call ptr @PyContext_Copy(ptr %original)
  %no_context = icmp eq ptr %context, null
  br i1 %no_context, label %failed, label %call
call:
  call i32 @PyContext_Enter(ptr %context) ; only one that is in use refuses
  %returned = call ptr @PyObject_Call(ptr %function, ptr %arguments, ptr null)
  call i32 @PyContext_Exit(ptr %context)
  call void @Py_DecRef(ptr %context)
  ret ptr %returned
failed:
  ret ptr null
}

; The frames hold views of memory that is about to be freed, which a debugger would print.
define internal void @clear_traceback(ptr %clear_frames) alwaysinline {
  %error = alloca [3 x ptr]
  %value_place = call ptr @at(ptr %error, i64 1)
  %traceback_place = call ptr @at(ptr %error, i64 2)
  call void @PyErr_Fetch(ptr %error, ptr %value_place, ptr %traceback_place)
  %type = load ptr, ptr %error
  %value = load ptr, ptr %value_place
  %traceback = load ptr, ptr %traceback_place
  %is_bare = icmp eq ptr %traceback, null
  br i1 %is_bare, label %restore, label %clear
clear:
  %none = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %clear_frames, ptr %traceback, ptr null)
  call void @Py_DecRef(ptr %none)
  br label %restore
restore:
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret void
}

; Arrays and scalars of the declared types are copied here. Anything else goes to the routine's `store`.
define internal i1 @store_results(ptr %kinds, ptr %routine, ptr %returned, ptr %cursor, i64 %count) alwaysinline {
entry:
  %lone = alloca ptr
  %first = load ptr, ptr %cursor
  store ptr %returned, ptr %lone
  %is_lone = icmp eq i64 %count, 1
  br i1 %is_lone, label %start, label %test_tuple
test_tuple:
  %type = call ptr @pointer(ptr %returned, i64 $object.type)
  %subtype = call i32 @PyType_IsSubtype(ptr %type, ptr @PyTuple_Type)
  %is_tuple = icmp ne i32 %subtype, 0
  br i1 %is_tuple, label %test_length, label %in_python
test_length:
  %length = call i64 @word(ptr %returned, i64 $tuple.length)
  %items = call ptr @at(ptr %returned, i64 $TUPLE_ITEMS)
  %is_counted = icmp eq i64 %length, %count
  br i1 %is_counted, label %start, label %in_python
start:
  %results = phi ptr [%lone, %entry], [%items, %test_length]
  br label %test
test:
  %index = phi i64 [0, %start], [%next, %copy]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %copy, label %done
copy:
  %result = call ptr @pointer(ptr %results, i64 %index)
  %is_copied = call i1 @copy_result(ptr %kinds, ptr %result, ptr %cursor)
  %next = add i64 %index, 1
  br i1 %is_copied, label %test, label %in_python
done:
  ret i1 true
in_python:
  %error = call ptr @PyErr_Occurred()
  %has_raised = icmp ne ptr %error, null
  br i1 %has_raised, label %failed, label %view
view:
  store ptr %first, ptr %cursor
  %outputs = call ptr @next_views(ptr %kinds, ptr %cursor, i64 %count, i32 $WRITEABLE)
  %no_outputs = icmp eq ptr %outputs, null
  br i1 %no_outputs, label %failed, label %call
call:
  %store = call ptr @item(ptr %routine, i64 $routine.store)
  %none = call ptr (ptr, ...) @PyObject_CallFunctionObjArgs(ptr %store, ptr %returned, ptr %outputs, ptr null)
  call void @Py_DecRef(ptr %outputs)
  call void @Py_DecRef(ptr %none)
  %is_stored = icmp ne ptr %none, null
  ret i1 %is_stored
failed:
  ret i1 false
}

define internal i1 @copy_result(ptr %kinds, ptr %returned, ptr %cursor) alwaysinline {
  %descriptor = load ptr, ptr %cursor
  %extents = call ptr @at(ptr %descriptor, i64 3)
  %code = call i64 @word(ptr %descriptor, i64 0)
  %rank = call i64 @word(ptr %descriptor, i64 1)
  %kind = call ptr @item(ptr %kinds, i64 %code)
  %type = call ptr @pointer(ptr %returned, i64 $object.type)
  %scalar_type = call ptr @item(ptr %kind, i64 $kind.scalar_type)
  %is_scalar = icmp eq ptr %type, %scalar_type
  %wants_scalar = icmp eq i64 %rank, 0
  %scalar_fits = and i1 %is_scalar, %wants_scalar
  br i1 %scalar_fits, label %copy_scalar, label %test_type
copy_scalar:
  %data = call ptr @pointer(ptr %descriptor, i64 2)
  %value = call ptr @at(ptr %returned, i64 $object.value)
  %size = call ptr @item(ptr %kind, i64 $kind.bytes)
  %bytes = call i64 @PyLong_AsLongLong(ptr %size)
  call ptr @memcpy(ptr %data, ptr %value, i64 %bytes)
  store ptr %extents, ptr %cursor
  ret i1 true
test_type:
  %array_type = call ptr @item(ptr %kind, i64 $kind.array_type)
  %is_array = icmp eq ptr %type, %array_type
  br i1 %is_array, label %test_dtype, label %failed
test_dtype:
  %dtype = call ptr @pointer(ptr %returned, i64 $array.dtype)
  %declared = call ptr @item(ptr %kind, i64 $kind.dtype)
  %rank_place = call ptr @at(ptr %returned, i64 $array.rank)
  %axes = load i32, ptr %rank_place
  %own_rank = sext i32 %axes to i64
  %same_dtype = icmp eq ptr %dtype, %declared
  %same_rank = icmp eq i64 %own_rank, %rank
  %is_alike = and i1 %same_dtype, %same_rank
  br i1 %is_alike, label %test_shape, label %failed
test_shape:
  %shape = call ptr @pointer(ptr %returned, i64 $array.shape)
  %shape_bytes = shl i64 %rank, 3
  %difference = call i32 @memcmp(ptr %shape, ptr %extents, i64 %shape_bytes)
  %same_shape = icmp eq i32 %difference, 0
  br i1 %same_shape, label %view, label %failed
view:
  %output = call ptr @next_view(ptr %kinds, ptr %cursor, i32 $WRITEABLE)
  %no_output = icmp eq ptr %output, null
  br i1 %no_output, label %failed, label %copy_array
copy_array:
  %status = call i32 @PyArray_CopyInto(ptr %output, ptr %returned)
  call void @Py_DecRef(ptr %output)
  %is_copied = icmp sge i32 %status, 0
  ret i1 %is_copied
failed:
  ret i1 false
}

define internal ptr @next_views(ptr %kinds, ptr %cursor, i64 %count, i32 %flags) {
entry:
  %views = call ptr @PyTuple_New(i64 %count)
  %no_tuple = icmp eq ptr %views, null
  br i1 %no_tuple, label %done, label %test
test:
  %index = phi i64 [0, %entry], [%next, %keep]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %make, label %done
make:
  %view = call ptr @next_view(ptr %kinds, ptr %cursor, i32 %flags)
  %failed = icmp eq ptr %view, null
  br i1 %failed, label %discard, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %views, i64 %index, ptr %view)
  %next = add i64 %index, 1
  br label %test
discard:
  call void @Py_DecRef(ptr %views)
  ret ptr null
done:
  ret ptr %views
}

define internal ptr @next_view(ptr %kinds, ptr %cursor, i32 %flags) {
entry:
  %in_bytes = alloca [64 x i64] ; NumPy refuses more axes before it reads any
  %descriptor = load ptr, ptr %cursor
  %code = call i64 @word(ptr %descriptor, i64 0)
  %rank = call i64 @word(ptr %descriptor, i64 1)
  %data = call ptr @pointer(ptr %descriptor, i64 2)
  %extents = call ptr @at(ptr %descriptor, i64 3)
  %strides = call ptr @at(ptr %extents, i64 %rank)
  %end = call ptr @at(ptr %strides, i64 %rank)
  store ptr %end, ptr %cursor
  %kind = call ptr @item(ptr %kinds, i64 %code)
  %type = call ptr @item(ptr %kind, i64 $kind.array_type)
  %dtype = call ptr @item(ptr %kind, i64 $kind.dtype)
  %size = call ptr @item(ptr %kind, i64 $kind.bytes)
  %bytes = call i64 @PyLong_AsLongLong(ptr %size)
  %held = call i64 @llvm.umin.i64(i64 %rank, i64 64)
  br label %test
test:
  %axis = phi i64 [0, %entry], [%next, %scale]
  %more = icmp slt i64 %axis, %held
  br i1 %more, label %scale, label %make
scale:
  %stride = call i64 @word(ptr %strides, i64 %axis)
  %scaled = mul i64 %stride, %bytes
  call void @set_word(ptr %in_bytes, i64 %axis, i64 %scaled)
  %next = add i64 %axis, 1
  br label %test
make:
  %axes = trunc i64 %rank to i32
  call void @Py_IncRef(ptr %dtype) ; the array takes this reference
  %view = call ptr @PyArray_NewFromDescr(
    ptr %type, ptr %dtype, i32 %axes, ptr %extents, ptr %in_bytes, ptr %data, i32 %flags, ptr null)
  ret ptr %view
}
