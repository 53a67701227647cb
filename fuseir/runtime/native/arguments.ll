; Checks arguments as `Passing.takes` does, and puts them in the frame.

declare i32 @PyType_IsSubtype(ptr, ptr)
declare i64 @PyLong_AsLongLongAndOverflow(ptr, ptr)
declare i8 @PyArray_EquivTypes(ptr, ptr)
declare ptr @PyArray_DescrFromScalar(ptr)

@PyLong_Type = external global i8
@PyBool_Type = external global i8
@_Py_TrueStruct = external global i8
@numpy_scalar_type = external global i8

define internal ptr @order_of(ptr %passing) alwaysinline {
  %distance = call i64 @word(ptr %passing, i64 $passing.order)
  %order = call ptr @at(ptr %passing, i64 %distance)
  ret ptr %order
}

; The first of the slots already holds the address of room for a scalar.
define internal i1 @take_argument(ptr %passing, ptr %object, ptr %slots) alwaysinline {
  %type = call ptr @pointer(ptr %object, i64 $object.type)
  %wanted = call ptr @pointer(ptr %passing, i64 $passing.type)
  %is_exact = icmp eq ptr %type, %wanted
  %holder = call i64 @word(ptr %passing, i64 $passing.holder)
  br i1 %is_exact, label %exact, label %inexact
exact:
  %is_array = icmp eq i64 %holder, $ARRAY
  br i1 %is_array, label %array, label %scalar
array:
  %array_fits = call i1 @take_array(ptr %passing, ptr %object, ptr %slots)
  ret i1 %array_fits
inexact:
  %is_numpy = icmp eq i64 %holder, $SCALAR
  br i1 %is_numpy, label %kindred, label %refuse
kindred:
  %is_kin = call i1 @is_kindred_scalar(ptr %passing, ptr %object, ptr %type)
  br i1 %is_kin, label %scalar, label %refuse
scalar:
  %room = load ptr, ptr %slots
  %scalar_fits = call i1 @take_scalar(ptr %passing, ptr %object, ptr %type, ptr %room)
  ret i1 %scalar_fits
refuse:
  ret i1 false
}

; np.longlong is not np.int64, but their dtypes are equal.
define internal i1 @is_kindred_scalar(ptr %passing, ptr %object, ptr %type) {
  %derives = call i32 @PyType_IsSubtype(ptr %type, ptr @numpy_scalar_type)
  %is_scalar = icmp ne i32 %derives, 0
  br i1 %is_scalar, label %describe, label %refuse
describe:
  %dtype = call ptr @PyArray_DescrFromScalar(ptr %object)
  %failed = icmp eq ptr %dtype, null
  br i1 %failed, label %refuse, label %compare
compare:
  %is_equal = call i1 @has_dtype(ptr %passing, ptr %dtype)
  call void @Py_DecRef(ptr %dtype)
  ret i1 %is_equal
refuse:
  ret i1 false
}

define internal i1 @has_dtype(ptr %passing, ptr %dtype) alwaysinline {
  %wanted = call ptr @pointer(ptr %passing, i64 $passing.dtype)
  %is_same = icmp eq ptr %dtype, %wanted
  br i1 %is_same, label %same, label %ask
same:
  ret i1 true
ask:
  %answer = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %wanted)
  %is_equal = icmp ne i8 %answer, 0
  %given_type = call ptr @pointer(ptr %dtype, i64 $object.value) ; a descriptor starts with its scalars' type
  %wanted_type = call ptr @pointer(ptr %wanted, i64 $object.value)
  %is_no_twin = icmp eq ptr %given_type, %wanted_type
  %refuses = call i64 @word(ptr %passing, i64 $passing.refuses_twins)
  %takes_twins = icmp eq i64 %refuses, 0
  %is_welcome = or i1 %is_no_twin, %takes_twins
  %fits = and i1 %is_equal, %is_welcome
  ret i1 %fits
}

define internal i1 @take_scalar(ptr %passing, ptr %object, ptr %type, ptr %room) {
  %overflow = alloca i32
  %is_int = icmp eq ptr %type, @PyLong_Type
  br i1 %is_int, label %int, label %not_int
int:
  %integer = call i64 @PyLong_AsLongLongAndOverflow(ptr %object, ptr %overflow)
  store i64 %integer, ptr %room
  %excess = load i32, ptr %overflow
  %fits = icmp eq i32 %excess, 0
  ret i1 %fits
not_int:
  %is_bool = icmp eq ptr %type, @PyBool_Type
  br i1 %is_bool, label %bool, label %plain
bool:
  %is_true = icmp eq ptr %object, @_Py_TrueStruct
  %byte = zext i1 %is_true to i8
  store i8 %byte, ptr %room
  ret i1 true
plain:
  %value = call ptr @at(ptr %object, i64 $object.value)
  %shift = call i64 @word(ptr %passing, i64 $passing.shift)
  %bytes = shl i64 1, %shift
  call ptr @memcpy(ptr %room, ptr %value, i64 %bytes)
  ret i1 true
}

define internal i1 @take_array(ptr %passing, ptr %array, ptr %slots) alwaysinline {
entry:
  %rank = call i64 @word(ptr %passing, i64 $passing.rank)
  %rank_place = call ptr @at(ptr %array, i64 $array.rank)
  %given_rank = load i32, ptr %rank_place
  %wide_rank = zext i32 %given_rank to i64
  %has_rank = icmp eq i64 %wide_rank, %rank
  %written = call i64 @word(ptr %passing, i64 $passing.written)
  %is_written = icmp ne i64 %written, 0
  %for_writing = select i1 %is_written, i32 $WRITEABLE, i32 0
  %needed = or i32 %for_writing, $ALIGNED
  %flags_place = call ptr @at(ptr %array, i64 $array.flags)
  %flags = load i32, ptr %flags_place
  %present = and i32 %flags, %needed
  %has_flags = icmp eq i32 %present, %needed
  %may_fit = and i1 %has_rank, %has_flags
  br i1 %may_fit, label %typed, label %refuse
typed:
  %dtype = call ptr @pointer(ptr %array, i64 $array.dtype)
  %has_dtype = call i1 @has_dtype(ptr %passing, ptr %dtype)
  br i1 %has_dtype, label %unpack, label %refuse
unpack:
  %data = call ptr @pointer(ptr %array, i64 $array.data)
  store ptr %data, ptr %slots
  %shape = call ptr @pointer(ptr %array, i64 $array.shape)
  %strides = call ptr @pointer(ptr %array, i64 $array.strides)
  %extent_slots = call ptr @at(ptr %slots, i64 1)
  %stride_slots = call ptr @at(ptr %extent_slots, i64 %rank)
  %order = call ptr @order_of(ptr %passing)
  %packing = call i64 @word(ptr %passing, i64 $passing.packing)
  %is_dense = icmp eq i64 %packing, $DENSE
  %has_unit_stride = icmp ne i64 %packing, $STRIDED
  %shift = call i64 @word(ptr %passing, i64 $passing.shift)
  br label %test
test: ; from the innermost axis outward; %count is the stride that a dense array would have
  %left = phi i64 [%rank, %unpack], [%position, %axis]
  %count = phi i64 [1, %unpack], [%wider, %axis]
  %is_bound = phi i1 [%has_unit_stride, %unpack], [%is_dense, %axis]
  %was_wrong = phi i1 [false, %unpack], [%wrong_so_far, %axis]
  %finest = phi i64 [0, %unpack], [%coarser, %axis] ; the least that the next stride may be
  %is_skewed = phi i1 [false, %unpack], [%skewed_so_far, %axis]
  %more = icmp ne i64 %left, 0
  br i1 %more, label %axis, label %judge
axis:
  %position = sub i64 %left, 1
  %index = call i64 @word(ptr %order, i64 %position)
  %extent = call i64 @word(ptr %shape, i64 %index)
  %given_bytes = call i64 @word(ptr %strides, i64 %index)
  %dense_bytes = shl i64 %count, %shift
  %matters = icmp sgt i64 %extent, 1
  %bytes = select i1 %matters, i64 %given_bytes, i64 %dense_bytes
  %stride = ashr i64 %bytes, %shift
  call void @set_word(ptr %extent_slots, i64 %index, i64 %extent)
  call void @set_word(ptr %stride_slots, i64 %index, i64 %stride)
  %whole_bytes = shl i64 %stride, %shift
  %is_partial = icmp ne i64 %whole_bytes, %bytes
  %skewed_so_far = or i1 %is_skewed, %is_partial
  %differs = icmp ne i64 %stride, %count
  %is_gap = and i1 %differs, %is_bound
  %magnitude = call i64 @llvm.abs.i64(i64 %stride, i1 false)
  %moves = icmp ne i64 %stride, 0
  %tells_order = and i1 %matters, %moves
  %coarser = select i1 %tells_order, i64 %magnitude, i64 %finest
  %is_misordered = icmp ult i64 %coarser, %finest
  %is_wrong = or i1 %is_gap, %is_misordered
  %wrong_so_far = or i1 %was_wrong, %is_wrong
  %wider = mul i64 %count, %extent
  br label %test
judge:
  %has_elements = icmp ne i64 %count, 0
  %is_mispacked = and i1 %was_wrong, %has_elements
  %is_bad = or i1 %is_mispacked, %is_skewed
  %fits = xor i1 %is_bad, true
  ret i1 %fits
refuse:
  ret i1 false
}

; Whether each written argument is clear of itself and, by address range, of every other argument.
define internal i1 @writes_are_apart(ptr %passings, i64 %count, ptr %frame, ptr %spans) {
entry:
  br label %measure
measure:
  %index = phi i64 [0, %entry], [%next, %advance]
  %passing = getelementptr [$passing.words x i64], ptr %passings, i64 %index
  %span = getelementptr [$span.words x i64], ptr %spans, i64 %index
  %is_sound = call i1 @measure_span(ptr %passing, ptr %frame, ptr %span)
  br i1 %is_sound, label %advance, label %refuse
advance:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %measure, label %sort
sort:
  %span_bytes = shl i64 $span.words, 3
  call void @qsort(ptr %spans, i64 %count, i64 %span_bytes, ptr @compare_starts)
  br label %sweep
sweep: ; how far the earlier spans reach, and how far the written ones among them
  %position = phi i64 [0, %sort], [%following, %extend]
  %reach = phi i64 [0, %sort], [%new_reach, %extend]
  %written_reach = phi i64 [0, %sort], [%new_written_reach, %extend]
  %sorted = getelementptr [$span.words x i64], ptr %spans, i64 %position
  %start = call i64 @word(ptr %sorted, i64 $span.start)
  %end = call i64 @word(ptr %sorted, i64 $span.end)
  %written = call i64 @word(ptr %sorted, i64 $span.written)
  %is_written = icmp ne i64 %written, 0
  %forbidden = select i1 %is_written, i64 %reach, i64 %written_reach
  %collides = icmp ult i64 %start, %forbidden
  br i1 %collides, label %refuse, label %extend
extend:
  %new_reach = call i64 @llvm.umax.i64(i64 %reach, i64 %end)
  %written_end = select i1 %is_written, i64 %end, i64 0
  %new_written_reach = call i64 @llvm.umax.i64(i64 %written_reach, i64 %written_end)
  %following = add i64 %position, 1
  %unswept = icmp ult i64 %following, %count
  br i1 %unswept, label %sweep, label %accept
accept:
  ret i1 true
refuse:
  ret i1 false
}

define internal i32 @compare_starts(ptr %left, ptr %right) {
  %a = call i64 @word(ptr %left, i64 $span.start)
  %b = call i64 @word(ptr %right, i64 $span.start)
  %order = call i32 @llvm.ucmp.i32.i64(i64 %a, i64 %b)
  ret i32 %order
}

; Fills in the span, which is 0 to 0 for an empty array. False for a written array that may overlap itself.
define internal i1 @measure_span(ptr %passing, ptr %frame, ptr %span) alwaysinline {
entry:
  %slot = call i64 @word(ptr %passing, i64 $passing.slot)
  %slots = call ptr @at(ptr %frame, i64 %slot)
  %rank = call i64 @word(ptr %passing, i64 $passing.rank)
  %shift = call i64 @word(ptr %passing, i64 $passing.shift)
  %written = call i64 @word(ptr %passing, i64 $passing.written)
  %is_written = icmp ne i64 %written, 0
  call void @set_word(ptr %span, i64 $span.written, i64 %written)
  %extents = call ptr @at(ptr %slots, i64 1)
  %strides = call ptr @at(ptr %extents, i64 %rank)
  br label %test
test: ; in elements from the first
  %axis = phi i64 [0, %entry], [%next, %extend]
  %low = phi i64 [0, %entry], [%lower, %extend]
  %high = phi i64 [1, %entry], [%higher, %extend]
  %is_sound = phi i1 [true, %entry], [%still_sound, %extend]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %look, label %done
look:
  %extent = call i64 @word(ptr %extents, i64 %axis)
  %is_empty = icmp eq i64 %extent, 0
  br i1 %is_empty, label %empty, label %choose
choose:
  %steps = sub i64 %extent, 1
  %moves = icmp ne i64 %steps, 0
  %needs_proof = and i1 %is_written, %moves
  br i1 %needs_proof, label %prove, label %extend
prove:
  %clears = call i1 @clears_finer_axes(ptr %extents, ptr %strides, i64 %rank, i64 %axis)
  br label %extend
extend:
  %is_axis_sound = phi i1 [true, %choose], [%clears, %prove]
  %still_sound = and i1 %is_sound, %is_axis_sound
  %stride = call i64 @word(ptr %strides, i64 %axis)
  %travel = mul i64 %stride, %steps
  %down = call i64 @llvm.smin.i64(i64 %travel, i64 0)
  %up = call i64 @llvm.smax.i64(i64 %travel, i64 0)
  %lower = add i64 %low, %down
  %higher = add i64 %high, %up
  %next = add i64 %axis, 1
  br label %test
done:
  %address = load i64, ptr %slots
  %low_bytes = shl i64 %low, %shift
  %high_bytes = shl i64 %high, %shift
  %start = add i64 %address, %low_bytes
  %end = add i64 %address, %high_bytes
  call void @set_word(ptr %span, i64 $span.start, i64 %start)
  call void @set_word(ptr %span, i64 $span.end, i64 %end)
  ret i1 %is_sound
empty:
  call void @set_word(ptr %span, i64 $span.start, i64 0)
  call void @set_word(ptr %span, i64 $span.end, i64 0)
  ret i1 true
}

; Whether one step along this axis goes further than all the axes with no larger stride can together.
define internal i1 @clears_finer_axes(ptr %extents, ptr %strides, i64 %rank, i64 %axis) alwaysinline {
entry:
  %signed_step = call i64 @word(ptr %strides, i64 %axis)
  %step = call i64 @llvm.abs.i64(i64 %signed_step, i1 false)
  br label %loop
loop:
  %other = phi i64 [0, %entry], [%next, %loop]
  %reach = phi i64 [0, %entry], [%further, %loop]
  %signed_stride = call i64 @word(ptr %strides, i64 %other)
  %stride = call i64 @llvm.abs.i64(i64 %signed_stride, i1 false)
  %extent = call i64 @word(ptr %extents, i64 %other)
  %steps = sub i64 %extent, 1
  %travel = mul i64 %stride, %steps
  %is_other = icmp ne i64 %other, %axis
  %is_finer = icmp ule i64 %stride, %step
  %counts = and i1 %is_other, %is_finer
  %added = select i1 %counts, i64 %travel, i64 0
  %further = add i64 %reach, %added
  %next = add i64 %other, 1
  %more = icmp ult i64 %next, %rank
  br i1 %more, label %loop, label %done
done:
  %clears = icmp sgt i64 %step, %further
  ret i1 %clears
}
