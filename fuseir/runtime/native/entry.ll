; The one builtin function behind every program: it checks and unpacks the arguments, runs the
; program, and wraps the results. Its `self` is a pair: the signature, as bytes, and the `Program`.

declare i32 @fuseir_run(ptr, ptr, ptr)
declare void @fuseir_free(ptr)

declare ptr @PyTuple_New(i64)
declare i32 @PyTuple_SetItem(ptr, i64, ptr)
declare ptr @PyBytes_AsString(ptr)
declare ptr @PyBool_FromLong(i64)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyFloat_FromDouble(double)
declare ptr @PyComplex_FromDoubles(double, double)
declare ptr @PyArray_Scalar(ptr, ptr, ptr)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)

@_Py_NotImplementedStruct = external global i8
@PyFloat_Type = external global i8
@handler_capsule = external global i8

@name = private constant [9 x i8] c"compiled\00"
@fuseir_method = constant {ptr, ptr, i32, ptr} {ptr @name, ptr @enter, i32 128, ptr null} ; METH_FASTCALL

define internal ptr @item(ptr %tuple, i64 %index) alwaysinline {
  %items = call ptr @at(ptr %tuple, i64 $TUPLE_ITEMS)
  %found = call ptr @pointer(ptr %items, i64 %index)
  ret ptr %found
}

define internal ptr @enter(ptr %self, ptr %arguments, i64 %count) {
  %results = call ptr @enter_for(ptr %self, ptr %arguments, i64 %count, i1 false)
  ret ptr %results
}

; With `is_lone`, the program has one result, which comes without a tuple.
; A call's working memory is the frame, then two words for each argument and result that may be a
; scalar, then a span for each argument.
define internal ptr @enter_for(ptr %self, ptr %arguments, i64 %count, i1 %is_lone) {
entry:
  %stack = alloca [512 x i64], align 16
  %table = call ptr @item(ptr %self, i64 0)
  %signature = call ptr @PyBytes_AsString(ptr %table)
  %params = call i64 @word(ptr %signature, i64 $signature.params)
  %is_counted = icmp eq i64 %count, %params
  br i1 %is_counted, label %measure, label %miscounted
miscounted:
  %refusal = call ptr @not_implemented()
  ret ptr %refusal
measure:
  %slots = call i64 @word(ptr %signature, i64 $signature.slots)
  %results = call i64 @word(ptr %signature, i64 $signature.results)
  %passings = add i64 %params, %results
  %scalar_words = shl i64 %passings, 1
  %span_words = mul i64 %params, $span.words
  %before_spans = add i64 %slots, %scalar_words
  %words = add i64 %before_spans, %span_words
  %fits = icmp ule i64 %words, 512
  br i1 %fits, label %call, label %heap
heap:
  %bytes = shl i64 %words, 3
  %allocated = call ptr @malloc(i64 %bytes)
  %failed = icmp eq ptr %allocated, null
  br i1 %failed, label %no_memory, label %call
no_memory:
  %error = call ptr @PyErr_NoMemory()
  ret ptr %error
call:
  %frame = phi ptr [%stack, %measure], [%allocated, %heap]
  %scalars = call ptr @at(ptr %frame, i64 %slots)
  %spans = call ptr @at(ptr %frame, i64 %before_spans)
  %program = call ptr @item(ptr %self, i64 1)
  %outcome = call ptr @call_program(
    ptr %program, ptr %signature, ptr %arguments, ptr %frame, ptr %scalars, ptr %spans, i1 %is_lone)
  br i1 %fits, label %done, label %free
free:
  call void @free(ptr %frame)
  br label %done
done:
  ret ptr %outcome
}

define internal ptr @call_program(
    ptr %program, ptr %signature, ptr %arguments, ptr %frame, ptr %scalars, ptr %spans, i1 %is_lone) alwaysinline {
entry:
  %params = call i64 @word(ptr %signature, i64 $signature.params)
  %results = call i64 @word(ptr %signature, i64 $signature.results)
  %passings = call ptr @at(ptr %signature, i64 $signature.words)
  %total = add i64 %params, %results
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %place], [%next, %argument]
  %next = add i64 %index, 1
  %more = icmp ult i64 %index, %total
  br i1 %more, label %place, label %placed
place:
  %passing = getelementptr [$passing.words x i64], ptr %passings, i64 %index
  %slot = call i64 @word(ptr %passing, i64 $passing.slot)
  %slots = call ptr @at(ptr %frame, i64 %slot)
  %scalar = getelementptr [2 x i64], ptr %scalars, i64 %index
  store ptr %scalar, ptr %slots
  %is_argument = icmp ult i64 %index, %params
  br i1 %is_argument, label %argument, label %test
argument:
  %object = call ptr @pointer(ptr %arguments, i64 %index)
  %is_taken = call i1 @take_argument(ptr %passing, ptr %object, ptr %slots)
  br i1 %is_taken, label %test, label %refuse
placed:
  %writes = call i64 @word(ptr %signature, i64 $signature.writes)
  %is_pure = icmp eq i64 %writes, 0
  br i1 %is_pure, label %run, label %overlap
overlap:
  %is_safe = call i1 @writes_are_apart(ptr %passings, i64 %params, ptr %frame, ptr %spans)
  br i1 %is_safe, label %run, label %refuse
run:
  %function = call ptr @pointer(ptr %signature, i64 $signature.run)
  %status = call i32 @fuseir_run(ptr %function, ptr %frame, ptr %program)
  switch i32 %status, label %raised [i32 $OK, label %wrap
                                     i32 $REFUSED, label %refuse]
wrap:
  %result_passings = getelementptr [$passing.words x i64], ptr %passings, i64 %params
  br i1 %is_lone, label %one, label %all
one:
  %result = call ptr @wrap_result(ptr %result_passings, ptr %frame)
  ret ptr %result
all:
  %tuple = call ptr @wrap_results(ptr %result_passings, i64 %results, ptr %frame)
  ret ptr %tuple
refuse:
  %refusal = call ptr @not_implemented()
  ret ptr %refusal
raised:
  ret ptr null
}

define internal ptr @not_implemented() {
  call void @Py_IncRef(ptr @_Py_NotImplementedStruct)
  ret ptr @_Py_NotImplementedStruct
}

; After a failure, the arrays not yet wrapped are freed.
define internal ptr @wrap_results(ptr %passings, i64 %count, ptr %frame) alwaysinline {
entry:
  %new = call ptr @PyTuple_New(i64 %count)
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %keep], [%next, %give_up], [%next, %skip], [%next, %discard]
  %tuple = phi ptr [%new, %entry], [%tuple, %keep], [null, %give_up], [null, %skip], [null, %discard]
  %next = add i64 %index, 1
  %more = icmp ult i64 %index, %count
  br i1 %more, label %find, label %done
find:
  %passing = getelementptr [$passing.words x i64], ptr %passings, i64 %index
  %slot = call i64 @word(ptr %passing, i64 $passing.slot)
  %slots = call ptr @at(ptr %frame, i64 %slot)
  %data = load ptr, ptr %slots
  %holder = call i64 @word(ptr %passing, i64 $passing.holder)
  %is_array = icmp eq i64 %holder, $ARRAY
  %has_failed = icmp eq ptr %tuple, null
  br i1 %has_failed, label %skip, label %wrap
wrap:
  %object = call ptr @wrap_result(ptr %passing, ptr %frame)
  %failed = icmp eq ptr %object, null
  br i1 %failed, label %give_up, label %keep
keep:
  call i32 @PyTuple_SetItem(ptr %tuple, i64 %index, ptr %object)
  br label %test
give_up:
  call void @Py_DecRef(ptr %tuple)
  br label %test
skip:
  br i1 %is_array, label %discard, label %test
discard:
  call void @fuseir_free(ptr %data)
  br label %test
done:
  ret ptr %tuple
}

define internal ptr @wrap_result(ptr %passing, ptr %frame) {
  %slot = call i64 @word(ptr %passing, i64 $passing.slot)
  %slots = call ptr @at(ptr %frame, i64 %slot)
  %data = load ptr, ptr %slots
  %holder = call i64 @word(ptr %passing, i64 $passing.holder)
  %is_array = icmp eq i64 %holder, $ARRAY
  br i1 %is_array, label %array, label %scalar
array:
  %extents = call ptr @at(ptr %slots, i64 1)
  %as_array = call ptr @wrap_array(ptr %passing, ptr %data, ptr %extents)
  ret ptr %as_array
scalar:
  %as_scalar = call ptr @wrap_scalar(ptr %passing, ptr %data)
  ret ptr %as_scalar
}

; The array takes over the data; if it cannot be made, the data is freed.
define internal ptr @wrap_array(ptr %passing, ptr %data, ptr %extents) alwaysinline {
entry:
  %strides = alloca [64 x i64]
  %rank = call i64 @word(ptr %passing, i64 $passing.rank)
  %order = call ptr @order_of(ptr %passing)
  %shift = call i64 @word(ptr %passing, i64 $passing.shift)
  %item = shl i64 1, %shift
  br label %test
test:
  %left = phi i64 [%rank, %entry], [%position, %stride]
  %step = phi i64 [%item, %entry], [%wider, %stride]
  %more = icmp ne i64 %left, 0
  br i1 %more, label %stride, label %make
stride:
  %position = sub i64 %left, 1
  %axis = call i64 @word(ptr %order, i64 %position)
  call void @set_word(ptr %strides, i64 %axis, i64 %step)
  %extent = call i64 @word(ptr %extents, i64 %axis)
  %factor = call i64 @llvm.smax.i64(i64 %extent, i64 1)
  %wider = mul i64 %step, %factor
  br label %test
make:
  %type = call ptr @pointer(ptr %passing, i64 $passing.type)
  %dtype = call ptr @pointer(ptr %passing, i64 $passing.dtype)
  call void @Py_IncRef(ptr %dtype)
  %axes = trunc i64 %rank to i32
  %array = call ptr @PyArray_NewFromDescr(
    ptr %type, ptr %dtype, i32 %axes, ptr %extents, ptr %strides, ptr %data, i32 $WRITEABLE, ptr null)
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %discard, label %hand_over
hand_over:
  %place = call ptr @at(ptr %array, i64 $array.flags)
  %flags = load i32, ptr %place
  %owning = or i32 %flags, $OWNDATA
  store i32 %owning, ptr %place
  call void @Py_IncRef(ptr @handler_capsule)
  call void @set_pointer(ptr %array, i64 $array.handler, ptr @handler_capsule)
  ret ptr %array
discard:
  call void @fuseir_free(ptr %data)
  ret ptr null
}

define internal ptr @wrap_scalar(ptr %passing, ptr %data) {
  %holder = call i64 @word(ptr %passing, i64 $passing.holder)
  %is_numpy = icmp eq i64 %holder, $SCALAR
  br i1 %is_numpy, label %numpy, label %python
numpy:
  %dtype = call ptr @pointer(ptr %passing, i64 $passing.dtype)
  %scalar = call ptr @PyArray_Scalar(ptr %data, ptr %dtype, ptr null)
  ret ptr %scalar
python:
  %shift = call i64 @word(ptr %passing, i64 $passing.shift)
  switch i64 %shift, label %one_word [i64 0, label %bool
                                      i64 4, label %complex]
bool:
  %byte = load i8, ptr %data
  %truth = zext i8 %byte to i64
  %as_bool = call ptr @PyBool_FromLong(i64 %truth)
  ret ptr %as_bool
complex:
  %real = load double, ptr %data
  %second = call ptr @at(ptr %data, i64 1)
  %imaginary = load double, ptr %second
  %as_complex = call ptr @PyComplex_FromDoubles(double %real, double %imaginary)
  ret ptr %as_complex
one_word:
  %type = call ptr @pointer(ptr %passing, i64 $passing.type)
  %is_float = icmp eq ptr %type, @PyFloat_Type
  br i1 %is_float, label %float, label %int
float:
  %number = load double, ptr %data
  %as_float = call ptr @PyFloat_FromDouble(double %number)
  ret ptr %as_float
int:
  %integer = load i64, ptr %data
  %as_int = call ptr @PyLong_FromLongLong(i64 %integer)
  ret ptr %as_int
}
