; Memory for results and temporaries.
;
; A small block comes from malloc. A block of 32 KiB or more is rounded up to a size class, and goes to
; a pool when it is freed, because faulting in fresh pages costs more than most kernels do. From 2 MiB
; up, a block is a mapping of its own, aligned for huge pages.
;
; The pool has a shelf of 64 places for each class. A block is moved by one atomic instruction, so
; there is no lock for a fork to catch held.
;
; Three words stand before a block's data: at -1 where its memory starts, at -2 its class (or -1 if
; small), and at -3 how many bytes of data it can hold.

@fuseir_pool_limit = global i64 0
@fuseir_pooled_bytes = global i64 0
@shelves = internal global [128 x [64 x ptr]] zeroinitializer, align 64
@eviction_hand = internal global i64 0
@blocks_made = internal global i64 0

define ptr @fuseir_alloc(i64 %bytes) {
  %is_small = icmp ult i64 %bytes, 32768
  br i1 %is_small, label %small, label %large
small:
  %padded = add i64 %bytes, 88
  %start = call ptr @malloc(i64 %padded)
  %failed = icmp eq ptr %start, null
  br i1 %failed, label %none, label %align
align:
  %past = getelementptr i8, ptr %start, i64 87
  %data = call ptr @llvm.ptrmask.p0.i64(ptr %past, i64 -64)
  call void @label_block(ptr %data, ptr %start, i64 -1, i64 %bytes)
  ret ptr %data
large:
  %is_absurd = icmp ugt i64 %bytes, u0x1000000000000 ; negative sizes too
  br i1 %is_absurd, label %none, label %pooled
pooled:
  %block = call ptr @alloc_large(i64 %bytes)
  ret ptr %block
none:
  ret ptr null
}

; Fresh pages cost nothing until they are touched, and then far more than writing zeros does. So a block from the
; pool is kept only if its last user seems to have filled it.
define ptr @fuseir_alloc_zeros(i64 %bytes, ptr %is_dirty) {
  store i64 1, ptr %is_dirty
  %past_least = sub i64 %bytes, $FRESH_ZERO_BYTES
  %is_large = icmp ult i64 %past_least, u0x1000000000000
  br i1 %is_large, label %search, label %plain
plain:
  %block = call ptr @fuseir_alloc(i64 %bytes)
  ret ptr %block
search:
  %class = call i64 @class_of(i64 %bytes)
  %found = call ptr @take_from_shelf(i64 %class)
  %is_missing = icmp eq ptr %found, null
  br i1 %is_missing, label %make, label %sample
sample:
  %was_filled = call i1 @looks_filled(ptr %found, i64 %bytes)
  br i1 %was_filled, label %reuse, label %drop
drop:
  %is_dropped = call i1 @drop_pages(ptr %found)
  br i1 %is_dropped, label %cleared, label %discard
cleared:
  store i64 0, ptr %is_dirty
  br label %reuse
reuse:
  ret ptr %found
discard:
  call void @destroy_block(ptr %found)
  br label %make
make: ; it starts in small pages, or its label would fault in a huge one
  store i64 0, ptr %is_dirty
  %made = call ptr @make_or_evict(i64 %class, i64 %bytes, i64 u0x200000)
  ret ptr %made
}

; Clears a mapped block by giving its pages back, where the system then promises zeros. The label's pages stay.
define internal i1 @drop_pages(ptr %data) {
  %start = call ptr @pointer(ptr %data, i64 -1)
  %capacity = call i64 @word(ptr %data, i64 -3)
  %length = call i64 @mapped_length(i64 %capacity)
  %rest = getelementptr i8, ptr %start, i64 65536
  %rest_length = sub i64 %length, 65536
  %from = ptrtoint ptr %data to i64
  %to = ptrtoint ptr %rest to i64
  %kept = sub i64 %to, %from
  call ptr @memset(ptr %data, i32 0, i64 %kept)
  %is_renewed = call i1 @renew_pages(ptr %rest, i64 %rest_length)
  ret i1 %is_renewed
}

; Whether it has anything but zeros both near its start and in its middle. A look at an untouched page is slow,
; and slower in a huge one, so the start comes first.
define internal i1 @looks_filled(ptr %data, i64 %bytes) {
  %has_start = call i1 @holds_anything(ptr %data, i64 u0x100000)
  br i1 %has_start, label %middle, label %blank
middle:
  %half = lshr i64 %bytes, 1
  %has_middle = call i1 @holds_anything(ptr %data, i64 %half)
  ret i1 %has_middle
blank:
  ret i1 false
}

define internal i1 @holds_anything(ptr %data, i64 %offset) alwaysinline {
  %place = getelementptr i8, ptr %data, i64 %offset
  %words = load <32 x i64>, ptr %place, align 1
  %bits = call i64 @llvm.vector.reduce.or.v32i64(<32 x i64> %words)
  %is_set = icmp ne i64 %bits, 0
  ret i1 %is_set
}

define void @fuseir_free(ptr %data) {
  %is_null = icmp eq ptr %data, null
  br i1 %is_null, label %done, label %block
block:
  %class = call i64 @word(ptr %data, i64 -2)
  %is_small = icmp slt i64 %class, 0
  br i1 %is_small, label %small, label %large
small:
  %start = call ptr @pointer(ptr %data, i64 -1)
  call void @free(ptr %start)
  ret void
large:
  call void @shelve(ptr %data, i64 %class)
  ret void
done:
  ret void
}

define void @fuseir_empty_pool() {
  call void @evict_down_to(i64 0)
  ret void
}

define internal void @label_block(ptr %data, ptr %start, i64 %class, i64 %capacity) alwaysinline {
  call void @set_pointer(ptr %data, i64 -1, ptr %start)
  call void @set_word(ptr %data, i64 -2, i64 %class)
  call void @set_word(ptr %data, i64 -3, i64 %capacity)
  ret void
}

; There are eight classes to each doubling. Class 0 holds 36 KiB.
define internal i64 @class_of(i64 %bytes) alwaysinline {
  %last = sub i64 %bytes, 1
  %at_least = call i64 @llvm.umax.i64(i64 %last, i64 32768)
  %zeros = call i64 @llvm.ctlz.i64(i64 %at_least, i1 true)
  %doublings = sub i64 48, %zeros
  %step_bits = add i64 %doublings, 12
  %steps = lshr i64 %at_least, %step_bits
  %eighths = and i64 %steps, 7
  %first = shl i64 %doublings, 3
  %class = or i64 %first, %eighths
  ret i64 %class
}

define internal i64 @capacity_of(i64 %class) alwaysinline {
  %eighths = and i64 %class, 7
  %steps = add i64 %eighths, 9
  %doublings = lshr i64 %class, 3
  %step_bits = add i64 %doublings, 12
  %capacity = shl i64 %steps, %step_bits
  ret i64 %capacity
}

define internal ptr @alloc_large(i64 %bytes) {
  %class = call i64 @class_of(i64 %bytes)
  %found = call ptr @take_from_shelf(i64 %class)
  %is_missing = icmp eq ptr %found, null
  br i1 %is_missing, label %make, label %reuse
reuse:
  ret ptr %found
make:
  %made = call ptr @make_or_evict(i64 %class, i64 %bytes, i64 0)
  ret ptr %made
}

define internal ptr @take_from_shelf(i64 %class) alwaysinline {
entry:
  %has_shelf = icmp ult i64 %class, 128
  br i1 %has_shelf, label %search, label %none
search:
  %index = phi i64 [0, %entry], [%next, %advance]
  %place = getelementptr [64 x ptr], ptr @shelves, i64 %class, i64 %index
  %found = call ptr @take_from(ptr %place)
  %is_empty = icmp eq ptr %found, null
  br i1 %is_empty, label %advance, label %reuse
advance:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 64
  br i1 %more, label %search, label %none
reuse:
  ret ptr %found
none:
  ret ptr null
}

define internal ptr @make_or_evict(i64 %class, i64 %bytes, i64 %in_small_pages) {
  %made = call ptr @make_block(i64 %class, i64 %bytes, i64 %in_small_pages)
  %failed = icmp eq ptr %made, null
  br i1 %failed, label %retry, label %done
done:
  ret ptr %made
retry:
  call void @evict_down_to(i64 0)
  %second = call ptr @make_block(i64 %class, i64 %bytes, i64 %in_small_pages)
  ret ptr %second
}

define internal ptr @take_from(ptr %place) alwaysinline {
  %seen = load atomic ptr, ptr %place monotonic, align 8
  %looks_empty = icmp eq ptr %seen, null
  br i1 %looks_empty, label %none, label %take
take:
  %data = atomicrmw xchg ptr %place, ptr null acquire
  %lost = icmp eq ptr %data, null
  br i1 %lost, label %none, label %count
count:
  %capacity = call i64 @word(ptr %data, i64 -3)
  atomicrmw sub ptr @fuseir_pooled_bytes, i64 %capacity monotonic
  ret ptr %data
none:
  ret ptr null
}

define internal void @shelve(ptr %data, i64 %class) {
  %capacity = call i64 @word(ptr %data, i64 -3)
  %limit = load i64, ptr @fuseir_pool_limit
  %fits = icmp sle i64 %capacity, %limit
  %has_shelf = icmp ult i64 %class, 128
  %keep = and i1 %fits, %has_shelf
  br i1 %keep, label %make_room, label %destroy
make_room:
  %room = sub i64 %limit, %capacity
  call void @evict_down_to(i64 %room)
  br label %search
search:
  %index = phi i64 [0, %make_room], [%next, %advance]
  %place = getelementptr [64 x ptr], ptr @shelves, i64 %class, i64 %index
  %swap = cmpxchg ptr %place, ptr null, ptr %data release monotonic
  %placed = extractvalue {ptr, i1} %swap, 1
  br i1 %placed, label %count, label %advance
advance:
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, 64
  br i1 %more, label %search, label %destroy
count:
  atomicrmw add ptr @fuseir_pooled_bytes, i64 %capacity monotonic
  ret void
destroy:
  call void @destroy_block(ptr %data)
  ret void
}

; A hand goes round all the shelves, at most once, so that sizes no longer in use give way in time.
define internal void @evict_down_to(i64 %most_bytes) {
entry:
  %hand = load atomic i64, ptr @eviction_hand monotonic, align 8
  br label %test
test:
  %steps = phi i64 [0, %entry], [%next, %look], [%next, %evict]
  %pooled = load atomic i64, ptr @fuseir_pooled_bytes monotonic, align 8
  %too_much = icmp sgt i64 %pooled, %most_bytes
  %unseen = icmp ult i64 %steps, 8192
  %go_on = and i1 %too_much, %unseen
  br i1 %go_on, label %look, label %done
look:
  %next = add i64 %steps, 1
  %ahead = add i64 %hand, %next
  %index = and i64 %ahead, 8191
  %place = call ptr @at(ptr @shelves, i64 %index)
  %data = call ptr @take_from(ptr %place)
  %is_empty = icmp eq ptr %data, null
  br i1 %is_empty, label %test, label %evict
evict:
  store atomic i64 %index, ptr @eviction_hand monotonic, align 8
  call void @destroy_block(ptr %data)
  br label %test
done:
  ret void
}

; Blocks start at eight different places in a page, and none where NumPy's large arrays do. Streams
; that share their low address bits evict one another, and make loads wait for unrelated stores.
define internal ptr @make_block(i64 %class, i64 %bytes, i64 %in_small_pages) {
entry:
  %has_shelf = icmp ult i64 %class, 128
  %rounded = call i64 @capacity_of(i64 %class)
  %capacity = select i1 %has_shelf, i64 %rounded, i64 %bytes
  %length = call i64 @mapped_length(i64 %capacity)
  %is_mapped = icmp ne i64 %length, 0
  br i1 %is_mapped, label %map, label %heap
map:
  %mapping = call ptr @map_pages(i64 %length, i64 %in_small_pages)
  br label %place
heap:
  %padded = add i64 %capacity, 4096
  %allocation = call ptr @alloc_aligned(i64 %padded)
  br label %place
place:
  %start = phi ptr [%mapping, %map], [%allocation, %heap]
  %failed = icmp eq ptr %start, null
  br i1 %failed, label %none, label %stagger
stagger:
  %serial = atomicrmw add ptr @blocks_made, i64 3 monotonic
  %turn = and i64 %serial, 7
  %shift = mul i64 %turn, 384
  %offset = add i64 %shift, 1024
  %data = getelementptr i8, ptr %start, i64 %offset
  call void @label_block(ptr %data, ptr %start, i64 %class, i64 %capacity)
  ret ptr %data
none:
  ret ptr null
}

define internal void @destroy_block(ptr %data) {
  %start = call ptr @pointer(ptr %data, i64 -1)
  %capacity = call i64 @word(ptr %data, i64 -3)
  %length = call i64 @mapped_length(i64 %capacity)
  %is_mapped = icmp ne i64 %length, 0
  br i1 %is_mapped, label %unmap, label %heap
unmap:
  call void @unmap_pages(ptr %start, i64 %length)
  ret void
heap:
  call void @free_aligned(ptr %start)
  ret void
}

; With room to stagger, in whole pages of any size up to 64 KiB; or 0 for a block on the heap.
define internal i64 @mapped_length(i64 %capacity) alwaysinline {
  %is_mapped = icmp uge i64 %capacity, u0x200000
  %padded = add i64 %capacity, u0x10FFF
  %pages = and i64 %padded, -65536
  %length = select i1 %is_mapped, i64 %pages, i64 0
  ret i64 %length
}

; NumPy's PyDataMem_Handler: through it a result owns its data, as any other array does.

@fuseir_memory_handler = constant {[8 x i8], [119 x i8], i8, ptr, ptr, ptr, ptr, ptr} {
  [8 x i8] c"fuseir\00\00", [119 x i8] zeroinitializer, i8 1,
  ptr null, ptr @handler_malloc, ptr @handler_calloc, ptr @handler_realloc, ptr @handler_free
}
@fuseir_handler_capsule_name = constant [12 x i8] c"mem_handler\00"

define internal ptr @handler_malloc(ptr %context, i64 %bytes) {
  %data = call ptr @fuseir_alloc(i64 %bytes)
  ret ptr %data
}

define internal ptr @handler_calloc(ptr %context, i64 %count, i64 %size) {
  %bytes = mul i64 %count, %size ; NumPy has checked that this fits
  %data = call ptr @fuseir_alloc(i64 %bytes)
  %failed = icmp eq ptr %data, null
  br i1 %failed, label %done, label %clear
clear:
  call ptr @memset(ptr %data, i32 0, i64 %bytes)
  br label %done
done:
  ret ptr %data
}

define internal ptr @handler_realloc(ptr %context, ptr %old, i64 %bytes) {
  %new = call ptr @fuseir_alloc(i64 %bytes)
  %failed = icmp eq ptr %new, null
  %is_first = icmp eq ptr %old, null
  %nothing_to_move = or i1 %failed, %is_first
  br i1 %nothing_to_move, label %done, label %move
move:
  %capacity = call i64 @word(ptr %old, i64 -3)
  %kept = call i64 @llvm.umin.i64(i64 %capacity, i64 %bytes)
  call ptr @memcpy(ptr %new, ptr %old, i64 %kept)
  call void @fuseir_free(ptr %old)
  br label %done
done:
  ret ptr %new
}

define internal void @handler_free(ptr %context, ptr %data, i64 %bytes) {
  call void @fuseir_free(ptr %data)
  ret void
}
