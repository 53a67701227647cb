; c = a @ b through BLAS.
;
; OpenBLAS's idle threads spin for many milliseconds, on the cores that the next kernel needs. So where
; BLAS can be held to one thread, a large product is cut into tiles for our own threads. The cut
; depends on the machine and not on the thread count, and so the result's bits do not either.

declare ptr @fuseir_alloc(i64)
declare void @fuseir_free(ptr)
declare i32 @fuseir_launch(ptr, ptr, i64)
declare i64 @fuseir_threads()
declare i64 @fuseir_swap_own_limit(i64)
declare i32 @fuseir_library(ptr, i64, ptr)

; `blas.py` fills these in. A null routine means that np.matmul does the work.
@fuseir_blas_routines = global [16 x [$routines.words x i64]] zeroinitializer ; by dtype code
@fuseir_blas_tiles = global i64 1 ; how many keep this machine busy

@one_c64 = private constant [2 x float] [float 1.0, float 0.0]
@one_c128 = private constant [2 x double] [double 1.0, double 0.0]
@complex_zero = private constant [2 x double] zeroinitializer

%Matrix = type {ptr, i64, i64} ; the data, and the strides down and across, in elements
%Product = type {ptr, i64, i64, i64, %Matrix, %Matrix, %Matrix, i64, i64} ; routines, m, n, k, a, b, c, a tile's m and n

define i32 @fuseir_matmul(ptr %frame, i64 %dtype, i64 %m, i64 %n, i64 %k,
    ptr %a_data, i64 %a_down, i64 %a_across, ptr %b_data, i64 %b_down, i64 %b_across, ptr %c_data) {
  %a = call %Matrix @matrix(ptr %a_data, i64 %a_down, i64 %a_across)
  %b = call %Matrix @matrix(ptr %b_data, i64 %b_down, i64 %b_across)
  %c = call %Matrix @matrix(ptr %c_data, i64 %n, i64 1)
  %routines = getelementptr [$routines.words x i64], ptr @fuseir_blas_routines, i64 %dtype
  %item = call i64 @word(ptr %routines, i64 $routines.item)
  %count = mul i64 %m, %n
  %is_empty = icmp eq i64 %count, 0
  %has_no_terms = icmp eq i64 %k, 0
  %is_trivial = or i1 %is_empty, %has_no_terms
  br i1 %is_trivial, label %zeros, label %choose
zeros:
  %bytes = mul i64 %count, %item
  call ptr @memset(ptr %c_data, i32 0, i64 %bytes)
  ret i32 $OK
choose:
  %gemm = call ptr @pointer(ptr %routines, i64 $routines.gemm)
  %has_blas = icmp ne ptr %gemm, null
  %m_or_n = or i64 %m, %n
  %any_size = or i64 %m_or_n, %k
  %fits_int = icmp ult i64 %any_size, u0x80000000 ; BLAS's integers may have 32 bits
  %is_native = and i1 %has_blas, %fits_int
  br i1 %is_native, label %native, label %numpy
numpy:
  %answer = call i32 @ask_numpy(ptr %frame, i64 %dtype, i64 %m, i64 %n, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c)
  ret i32 %answer
native:
  %left = call %Matrix @for_blas(%Matrix %a, i64 %m, i64 %k, i64 %item)
  %right = call %Matrix @for_blas(%Matrix %b, i64 %k, i64 %n, i64 %item)
  %left_data = extractvalue %Matrix %left, 0
  %right_data = extractvalue %Matrix %right, 0
  %lacks_left = icmp eq ptr %left_data, null
  %lacks_right = icmp eq ptr %right_data, null
  %lacks_memory = or i1 %lacks_left, %lacks_right
  br i1 %lacks_memory, label %done, label %measure
measure:
  %work = mul i64 %count, %k
  %is_tiny = icmp ult i64 %work, 4096 ; no BLAS uses threads for this
  br i1 %is_tiny, label %tiny, label %large
tiny:
  call void @multiply(ptr %routines, i64 %m, i64 %n, i64 %k, %Matrix %left, %Matrix %right, %Matrix %c)
  br label %done
large:
  %launched = call i32 @multiply_in_tiles(
    ptr %frame, ptr %routines, i64 %m, i64 %n, i64 %k, %Matrix %left, %Matrix %right, %Matrix %c)
  br label %done
done:
  %status = phi i32 [$NO_MEMORY, %native], [$OK, %tiny], [%launched, %large]
  call void @free_if_copied(ptr %left_data, ptr %a_data)
  call void @free_if_copied(ptr %right_data, ptr %b_data)
  call void @mirror_if_symmetric(i64 %m, i64 %n, %Matrix %a, %Matrix %b, %Matrix %c, i64 %item)
  ret i32 %status
}

define internal %Matrix @matrix(ptr %data, i64 %down, i64 %across) alwaysinline {
  %with_data = insertvalue %Matrix poison, ptr %data, 0
  %with_down = insertvalue %Matrix %with_data, i64 %down, 1
  %matrix = insertvalue %Matrix %with_down, i64 %across, 2
  ret %Matrix %matrix
}

define internal %Matrix @transposed(%Matrix %matrix) alwaysinline {
  %data = extractvalue %Matrix %matrix, 0
  %down = extractvalue %Matrix %matrix, 1
  %across = extractvalue %Matrix %matrix, 2
  %swapped = call %Matrix @matrix(ptr %data, i64 %across, i64 %down)
  ret %Matrix %swapped
}

; The part that starts at this row and column.
define internal %Matrix @from(%Matrix %matrix, i64 %row, i64 %column, i64 %item) alwaysinline {
  %data = extractvalue %Matrix %matrix, 0
  %down = extractvalue %Matrix %matrix, 1
  %across = extractvalue %Matrix %matrix, 2
  %rows = mul i64 %row, %down
  %columns = mul i64 %column, %across
  %elements = add i64 %rows, %columns
  %bytes = mul i64 %elements, %item
  %start = getelementptr i8, ptr %data, i64 %bytes
  %part = insertvalue %Matrix %matrix, ptr %start, 0
  ret %Matrix %part
}

; BLAS's "leading dimension" if the matrix is row-major, or else 0.
define internal i64 @row_pitch(%Matrix %matrix, i64 %rows, i64 %columns) alwaysinline {
  %down = extractvalue %Matrix %matrix, 1
  %across = extractvalue %Matrix %matrix, 2
  %is_one_row = icmp eq i64 %rows, 1
  %pitch = select i1 %is_one_row, i64 %columns, i64 %down
  %is_one_column = icmp eq i64 %columns, 1
  %is_unit = icmp eq i64 %across, 1
  %has_rows = or i1 %is_one_column, %is_unit
  %are_apart = icmp sge i64 %pitch, %columns
  %fits_int = icmp slt i64 %pitch, u0x80000000
  %has_pitch = and i1 %are_apart, %fits_int
  %is_row_major = and i1 %has_rows, %has_pitch
  %answer = select i1 %is_row_major, i64 %pitch, i64 0
  ret i64 %answer
}

; Whether it is row-major, and its leading dimension either way: 0 if BLAS cannot read it.
define internal {i1, i64} @layout(%Matrix %matrix, i64 %rows, i64 %columns) {
  %by_rows = call i64 @row_pitch(%Matrix %matrix, i64 %rows, i64 %columns)
  %flipped = call %Matrix @transposed(%Matrix %matrix)
  %by_columns = call i64 @row_pitch(%Matrix %flipped, i64 %columns, i64 %rows)
  %is_row_major = icmp ne i64 %by_rows, 0
  %pitch = select i1 %is_row_major, i64 %by_rows, i64 %by_columns
  %half = insertvalue {i1, i64} poison, i1 %is_row_major, 0
  %layout = insertvalue {i1, i64} %half, i64 %pitch, 1
  ret {i1, i64} %layout
}

; The matrix itself, or a dense copy of it, whose data is null if there was no memory.
define internal %Matrix @for_blas(%Matrix %matrix, i64 %rows, i64 %columns, i64 %item) {
entry:
  %layout = call {i1, i64} @layout(%Matrix %matrix, i64 %rows, i64 %columns)
  %pitch = extractvalue {i1, i64} %layout, 1
  %is_readable = icmp ne i64 %pitch, 0
  br i1 %is_readable, label %keep, label %allocate
keep:
  ret %Matrix %matrix
allocate:
  %count = mul i64 %rows, %columns
  %bytes = mul i64 %count, %item
  %data = call ptr @fuseir_alloc(i64 %bytes)
  %copy = call %Matrix @matrix(ptr %data, i64 %columns, i64 1)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %done, label %element
element:
  %row = phi i64 [0, %allocate], [%next_row, %element]
  %column = phi i64 [0, %allocate], [%next_column, %element]
  %target = phi ptr [%data, %allocate], [%next_target, %element]
  %part = call %Matrix @from(%Matrix %matrix, i64 %row, i64 %column, i64 %item)
  %source = extractvalue %Matrix %part, 0
  call void @copy_item(ptr %target, ptr %source, i64 %item)
  %next_target = getelementptr i8, ptr %target, i64 %item
  %beside = add i64 %column, 1
  %wraps = icmp eq i64 %beside, %columns
  %next_column = select i1 %wraps, i64 0, i64 %beside
  %carry = zext i1 %wraps to i64
  %next_row = add i64 %row, %carry
  %more = icmp ult i64 %next_row, %rows
  br i1 %more, label %element, label %done
done:
  ret %Matrix %copy
}

define internal void @copy_item(ptr %target, ptr %source, i64 %item) alwaysinline {
  switch i64 %item, label %sixteen [i64 4, label %four
                                    i64 8, label %eight]
four:
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 4, i1 false)
  ret void
eight:
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 8, i1 false)
  ret void
sixteen:
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 16, i1 false)
  ret void
}

; A matrix times its own transpose is symmetric to the bit in NumPy, but `gemm` may round the two triangles differently.
; The lower one is filled in strips of 16 columns, so that the rows that are read stay in the cache.
define internal void @mirror_if_symmetric(i64 %m, i64 %n, %Matrix %a, %Matrix %b, %Matrix %c, i64 %item) {
entry:
  %a_data = extractvalue %Matrix %a, 0
  %a_down = extractvalue %Matrix %a, 1
  %a_across = extractvalue %Matrix %a, 2
  %b_data = extractvalue %Matrix %b, 0
  %b_down = extractvalue %Matrix %b, 1
  %b_across = extractvalue %Matrix %b, 2
  %same_data = icmp eq ptr %a_data, %b_data
  %same_rows = icmp eq i64 %a_down, %b_across
  %same_columns = icmp eq i64 %a_across, %b_down
  %is_square = icmp eq i64 %m, %n
  %same_strides = and i1 %same_rows, %same_columns
  %same_elements = and i1 %same_data, %same_strides
  %is_symmetric = and i1 %same_elements, %is_square
  br i1 %is_symmetric, label %strip, label %done
strip:
  %first = phi i64 [0, %entry], [%end, %next_strip]
  %end = add i64 %first, 16
  br label %line
line:
  %row = phi i64 [%first, %strip], [%next_row, %next_line]
  %next_row = add i64 %row, 1
  %stop = call i64 @llvm.umin.i64(i64 %end, i64 %next_row)
  br label %element
element:
  %column = phi i64 [%first, %line], [%next_column, %element]
  %lower = call %Matrix @from(%Matrix %c, i64 %row, i64 %column, i64 %item)
  %upper = call %Matrix @from(%Matrix %c, i64 %column, i64 %row, i64 %item)
  %target = extractvalue %Matrix %lower, 0
  %source = extractvalue %Matrix %upper, 0
  call void @copy_item(ptr %target, ptr %source, i64 %item)
  %next_column = add i64 %column, 1
  %more_columns = icmp ult i64 %next_column, %stop
  br i1 %more_columns, label %element, label %next_line
next_line:
  %more_rows = icmp ult i64 %next_row, %n
  br i1 %more_rows, label %line, label %next_strip
next_strip:
  %more_strips = icmp ult i64 %end, %n
  br i1 %more_strips, label %strip, label %done
done:
  ret void
}

define internal void @free_if_copied(ptr %used, ptr %given) alwaysinline {
  %is_copy = icmp ne ptr %used, %given
  br i1 %is_copy, label %free, label %done
free:
  call void @fuseir_free(ptr %used)
  br label %done
done:
  ret void
}

; Halves a tile's longer side while that pays: until every core has a tile, and further for a tile so
; large that Ctrl-C would have to wait. Sides stay multiples of 16, which suits BLAS's kernels.
define internal i32 @multiply_in_tiles(
    ptr %frame, ptr %routines, i64 %m, i64 %n, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c) {
entry:
  %product = alloca %Product
  %task = alloca [$task.words x i64]
  %can_hold = call i1 @can_hold_blas()
  %enough = load i64, ptr @fuseir_blas_tiles
  ; A product with a vector is bound by memory, so each of its terms costs more.
  %shorter = call i64 @llvm.umin.i64(i64 %m, i64 %n)
  %is_vector = icmp eq i64 %shorter, 1
  %least_work = select i1 %is_vector, i64 65536, i64 524288
  br label %test
test:
  %tile_m = phi i64 [%m, %entry], [%new_m, %halve]
  %tile_n = phi i64 [%n, %entry], [%new_n, %halve]
  %down = call i64 @divide_up(i64 %m, i64 %tile_m)
  %across = call i64 @divide_up(i64 %n, i64 %tile_n)
  %tiles = mul i64 %down, %across
  %area = mul i64 %tile_m, %tile_n
  %work = mul i64 %area, %k
  %longer = call i64 @llvm.umax.i64(i64 %tile_m, i64 %tile_n)
  %is_wide = icmp uge i64 %longer, 32
  %can_halve = and i1 %can_hold, %is_wide
  %too_few = icmp ult i64 %tiles, %enough
  %is_worth_it = icmp uge i64 %work, %least_work
  %for_speed = and i1 %too_few, %is_worth_it
  %is_huge = icmp ugt i64 %work, u0x80000000
  %should_halve = or i1 %for_speed, %is_huge
  %go_on = and i1 %can_halve, %should_halve
  br i1 %go_on, label %halve, label %launch
halve:
  %steps = call i64 @divide_up(i64 %longer, i64 32)
  %half = shl i64 %steps, 4
  %is_tall = icmp uge i64 %tile_m, %tile_n
  %new_m = select i1 %is_tall, i64 %half, i64 %tile_m
  %new_n = select i1 %is_tall, i64 %tile_n, i64 %half
  br label %test
launch:
  %p0 = insertvalue %Product poison, ptr %routines, 0
  %p1 = insertvalue %Product %p0, i64 %m, 1
  %p2 = insertvalue %Product %p1, i64 %n, 2
  %p3 = insertvalue %Product %p2, i64 %k, 3
  %p4 = insertvalue %Product %p3, %Matrix %a, 4
  %p5 = insertvalue %Product %p4, %Matrix %b, 5
  %p6 = insertvalue %Product %p5, %Matrix %c, 6
  %p7 = insertvalue %Product %p6, i64 %tile_m, 7
  %p8 = insertvalue %Product %p7, i64 %tile_n, 8
  store %Product %p8, ptr %product
  call void @set_pointer(ptr %task, i64 $task.function, ptr @multiply_tile)
  call void @set_pointer(ptr %task, i64 $task.context, ptr %product)
  call void @set_word(ptr %task, i64 $task.chunks, i64 %tiles)
  %threads = call i64 @fuseir_threads()
  %callers = call i64 @llvm.umin.i64(i64 %threads, i64 64) ; OpenBLAS has working memory for only so many
  %limit = call i64 @fuseir_swap_own_limit(i64 %callers)
  call void @change_hold(i64 1)
  %status = call i32 @fuseir_launch(ptr %frame, ptr %task, i64 1)
  call void @change_hold(i64 -1)
  call i64 @fuseir_swap_own_limit(i64 %limit)
  ret i32 %status
}

define internal i64 @divide_up(i64 %dividend, i64 %divisor) alwaysinline {
  %less = sub i64 %dividend, 1
  %floor = udiv i64 %less, %divisor
  %quotient = add i64 %floor, 1
  ret i64 %quotient
}

define internal i32 @multiply_tile(ptr %context, i64 %tile) {
  %product = load %Product, ptr %context
  %routines = extractvalue %Product %product, 0
  %m = extractvalue %Product %product, 1
  %n = extractvalue %Product %product, 2
  %k = extractvalue %Product %product, 3
  %a = extractvalue %Product %product, 4
  %b = extractvalue %Product %product, 5
  %c = extractvalue %Product %product, 6
  %tile_m = extractvalue %Product %product, 7
  %tile_n = extractvalue %Product %product, 8
  %across = call i64 @divide_up(i64 %n, i64 %tile_n)
  %tile_row = udiv i64 %tile, %across
  %tile_column = urem i64 %tile, %across
  %row = mul i64 %tile_row, %tile_m
  %column = mul i64 %tile_column, %tile_n
  %rows_left = sub i64 %m, %row
  %columns_left = sub i64 %n, %column
  %rows = call i64 @llvm.umin.i64(i64 %rows_left, i64 %tile_m)
  %columns = call i64 @llvm.umin.i64(i64 %columns_left, i64 %tile_n)
  %item = call i64 @word(ptr %routines, i64 $routines.item)
  %a_part = call %Matrix @from(%Matrix %a, i64 %row, i64 0, i64 %item)
  %b_part = call %Matrix @from(%Matrix %b, i64 0, i64 %column, i64 %item)
  %c_part = call %Matrix @from(%Matrix %c, i64 %row, i64 %column, i64 %item)
  %former = call i32 @swap_own_blas_threads(i32 1)
  call void @multiply(ptr %routines, i64 %rows, i64 %columns, i64 %k, %Matrix %a_part, %Matrix %b_part, %Matrix %c_part)
  call i32 @swap_own_blas_threads(i32 %former)
  ret i32 $OK
}

define internal void @multiply(ptr %routines, i64 %m, i64 %n, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c) {
  %is_column = icmp eq i64 %n, 1
  br i1 %is_column, label %column, label %not_column
column:
  call void @gemv(ptr %routines, i64 %m, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c)
  ret void
not_column:
  %is_row = icmp eq i64 %m, 1
  br i1 %is_row, label %row, label %general
row:
  %a_flipped = call %Matrix @transposed(%Matrix %a)
  %b_flipped = call %Matrix @transposed(%Matrix %b)
  %c_flipped = call %Matrix @transposed(%Matrix %c)
  call void @gemv(ptr %routines, i64 %n, i64 %k, %Matrix %b_flipped, %Matrix %a_flipped, %Matrix %c_flipped)
  ret void
general:
  call void @gemm(ptr %routines, i64 %m, i64 %n, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c)
  ret void
}

; In CBLAS, 101 is row-major, 102 column-major, 111 not transposed and 112 transposed.
define internal void @gemm(ptr %routines, i64 %m, i64 %n, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c) alwaysinline {
  %a_data = extractvalue %Matrix %a, 0
  %a_layout = call {i1, i64} @layout(%Matrix %a, i64 %m, i64 %k)
  %a_is_plain = extractvalue {i1, i64} %a_layout, 0
  %a_pitch = extractvalue {i1, i64} %a_layout, 1
  %a_flag = select i1 %a_is_plain, i32 111, i32 112
  %b_data = extractvalue %Matrix %b, 0
  %b_layout = call {i1, i64} @layout(%Matrix %b, i64 %k, i64 %n)
  %b_is_plain = extractvalue {i1, i64} %b_layout, 0
  %b_pitch = extractvalue {i1, i64} %b_layout, 1
  %b_flag = select i1 %b_is_plain, i32 111, i32 112
  %c_data = extractvalue %Matrix %c, 0
  %c_pitch = extractvalue %Matrix %c, 1
  %gemm = call ptr @pointer(ptr %routines, i64 $routines.gemm)
  %dtype = call i64 @word(ptr %routines, i64 $routines.dtype)
  switch i64 %dtype, label %complex [i64 $F32, label %single
                                     i64 $F64, label %double]
single:
  call void %gemm(i32 101, i32 %a_flag, i32 %b_flag, i64 %m, i64 %n, i64 %k,
    float 1.0, ptr %a_data, i64 %a_pitch, ptr %b_data, i64 %b_pitch, float 0.0, ptr %c_data, i64 %c_pitch)
  ret void
double:
  call void %gemm(i32 101, i32 %a_flag, i32 %b_flag, i64 %m, i64 %n, i64 %k,
    double 1.0, ptr %a_data, i64 %a_pitch, ptr %b_data, i64 %b_pitch, double 0.0, ptr %c_data, i64 %c_pitch)
  ret void
complex:
  %one = call ptr @complex_one(i64 %dtype)
  call void %gemm(i32 101, i32 %a_flag, i32 %b_flag, i64 %m, i64 %n, i64 %k,
    ptr %one, ptr %a_data, i64 %a_pitch, ptr %b_data, i64 %b_pitch, ptr @complex_zero, ptr %c_data, i64 %c_pitch)
  ret void
}

; y = a @ x, where x and y are single columns.
define internal void @gemv(ptr %routines, i64 %m, i64 %k, %Matrix %a, %Matrix %x, %Matrix %y) {
  %a_data = extractvalue %Matrix %a, 0
  %layout = call {i1, i64} @layout(%Matrix %a, i64 %m, i64 %k)
  %is_row_major = extractvalue {i1, i64} %layout, 0
  %pitch = extractvalue {i1, i64} %layout, 1
  %order = select i1 %is_row_major, i32 101, i32 102
  %x_data = extractvalue %Matrix %x, 0
  %x_step = call i64 @row_pitch(%Matrix %x, i64 %k, i64 1)
  %y_data = extractvalue %Matrix %y, 0
  %y_step = extractvalue %Matrix %y, 1
  %gemv = call ptr @pointer(ptr %routines, i64 $routines.gemv)
  %dtype = call i64 @word(ptr %routines, i64 $routines.dtype)
  switch i64 %dtype, label %complex [i64 $F32, label %single
                                     i64 $F64, label %double]
single:
  call void %gemv(i32 %order, i32 111, i64 %m, i64 %k,
    float 1.0, ptr %a_data, i64 %pitch, ptr %x_data, i64 %x_step, float 0.0, ptr %y_data, i64 %y_step)
  ret void
double:
  call void %gemv(i32 %order, i32 111, i64 %m, i64 %k,
    double 1.0, ptr %a_data, i64 %pitch, ptr %x_data, i64 %x_step, double 0.0, ptr %y_data, i64 %y_step)
  ret void
complex:
  %one = call ptr @complex_one(i64 %dtype)
  call void %gemv(i32 %order, i32 111, i64 %m, i64 %k,
    ptr %one, ptr %a_data, i64 %pitch, ptr %x_data, i64 %x_step, ptr @complex_zero, ptr %y_data, i64 %y_step)
  ret void
}

define internal ptr @complex_one(i64 %dtype) alwaysinline {
  %is_single = icmp eq i64 %dtype, $C64
  %one = select i1 %is_single, ptr @one_c64, ptr @one_c128
  ret ptr %one
}

define internal i32 @ask_numpy(ptr %frame, i64 %dtype, i64 %m, i64 %n, i64 %k, %Matrix %a, %Matrix %b, %Matrix %c) {
  %descriptors = alloca [23 x i64]
  store [2 x i64] [i64 2, i64 1], ptr %descriptors
  %first = call ptr @at(ptr %descriptors, i64 2)
  %second = call ptr @describe(ptr %first, i64 %dtype, %Matrix %a, i64 %m, i64 %k)
  %third = call ptr @describe(ptr %second, i64 %dtype, %Matrix %b, i64 %k, i64 %n)
  call ptr @describe(ptr %third, i64 %dtype, %Matrix %c, i64 %m, i64 %n)
  %status = call i32 @fuseir_library(ptr %frame, i64 $FALLBACK_ROUTINE, ptr %descriptors)
  ret i32 %status
}

; Writes one array's descriptor, and gives the place of the next.
define internal ptr @describe(ptr %place, i64 %dtype, %Matrix %matrix, i64 %rows, i64 %columns) {
  %data = extractvalue %Matrix %matrix, 0
  %down = extractvalue %Matrix %matrix, 1
  %across = extractvalue %Matrix %matrix, 2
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
