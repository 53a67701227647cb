; Clocks, threads and pages on Linux and macOS. `windows.ll` defines the same functions.

declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i64 @pthread_self()
declare i32 @pthread_attr_init(ptr)
declare i32 @pthread_attr_setstacksize(ptr, i64)
declare i32 @pthread_attr_destroy(ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)
declare i32 @pthread_join(i64, ptr)
declare i32 @pthread_mutex_init(ptr, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @pthread_cond_init(ptr, ptr)
declare i32 @pthread_cond_wait(ptr, ptr)
declare i32 @pthread_cond_signal(ptr)
declare i32 @pthread_key_create(ptr, ptr)
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @posix_memalign(ptr, i64, i64)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @madvise(ptr, i64, i32)

; Nanoseconds.
define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $CLOCK, ptr %time)
  %seconds = call i64 @word(ptr %time, i64 0)
  %fraction = call i64 @word(ptr %time, i64 1)
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}

define internal void @nap(i32 %microseconds) alwaysinline {
  call i32 @usleep(i32 %microseconds)
  ret void
}

define internal void @yield_core() alwaysinline {
  call i32 @sched_yield()
  ret void
}

; As `threading.get_ident`.
define internal i64 @this_thread() alwaysinline {
  %self = call i64 @pthread_self()
  ret i64 %self
}

; Runs `ptr function(ptr argument)`, and stores a word for `join_thread`. False if the system refuses.
define internal i1 @start_thread(ptr %handle, ptr %function, ptr %argument, i64 %stack_bytes) alwaysinline {
  %attributes = alloca [16 x i64]
  call i32 @pthread_attr_init(ptr %attributes)
  call i32 @pthread_attr_setstacksize(ptr %attributes, i64 %stack_bytes)
  %error = call i32 @pthread_create(ptr %handle, ptr %attributes, ptr %function, ptr %argument)
  call i32 @pthread_attr_destroy(ptr %attributes)
  %is_started = icmp eq i32 %error, 0
  ret i1 %is_started
}

define internal void @join_thread(i64 %handle) alwaysinline {
  call i32 @pthread_join(i64 %handle, ptr null)
  ret void
}

; Each has 64 bytes.
define internal void @prepare_waiting(ptr %mutex, ptr %condition) alwaysinline {
  call i32 @pthread_mutex_init(ptr %mutex, ptr null)
  call i32 @pthread_cond_init(ptr %condition, ptr null)
  ret void
}

define internal void @lock(ptr %mutex) alwaysinline {
  call i32 @pthread_mutex_lock(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) alwaysinline {
  call i32 @pthread_mutex_unlock(ptr %mutex)
  ret void
}

define internal void @wait(ptr %condition, ptr %mutex) alwaysinline {
  call i32 @pthread_cond_wait(ptr %condition, ptr %mutex)
  ret void
}

define internal void @notify(ptr %condition) alwaysinline {
  call i32 @pthread_cond_signal(ptr %condition)
  ret void
}

; A key names a word of which each thread has its own, at first 0. The key itself is a word that starts as 0.
define internal void @make_key(ptr %key) alwaysinline {
  call i32 @pthread_key_create(ptr %key, ptr null)
  ret void
}

define internal i64 @own_word(ptr %key) alwaysinline {
  %index = load i64, ptr %key
  %stored = call ptr @pthread_getspecific(i64 %index)
  %value = ptrtoint ptr %stored to i64
  ret i64 %value
}

define internal void @set_own_word(ptr %key, i64 %value) alwaysinline {
  %index = load i64, ptr %key
  %stored = inttoptr i64 %value to ptr
  call i32 @pthread_setspecific(i64 %index, ptr %stored)
  ret void
}

; From the heap, aligned to 4096 bytes; or null.
define internal ptr @alloc_aligned(i64 %bytes) alwaysinline {
  %out = alloca ptr
  %error = call i32 @posix_memalign(ptr %out, i64 4096, i64 %bytes)
  %ok = icmp eq i32 %error, 0
  %given = load ptr, ptr %out
  %start = select i1 %ok, ptr %given, ptr null
  ret ptr %start
}

define internal void @free_aligned(ptr %start) alwaysinline {
  call void @free(ptr %start)
  ret void
}

; Fresh zeros, or null. All but the first bytes ask for huge pages, so it maps 2 MiB too much and trims both ends.
define internal ptr @map_pages(i64 %length, i64 %in_small_pages) {
  %generous = add i64 %length, u0x200000
  %raw = call ptr @mmap(ptr null, i64 %generous, i32 $PROT_READ_WRITE, i32 $MAP_PRIVATE_ANONYMOUS, i32 -1, i64 0)
  %address = ptrtoint ptr %raw to i64
  %failed = icmp eq i64 %address, -1
  br i1 %failed, label %none, label %trim
trim:
  %negated = sub i64 0, %address
  %head = and i64 %negated, u0x1FFFFF
  %tail = sub i64 u0x200000, %head
  %start = getelementptr i8, ptr %raw, i64 %head
  %end = getelementptr i8, ptr %start, i64 %length
  call i32 @munmap(ptr %raw, i64 %head) ; refused, harmlessly, if the head is empty
  call i32 @munmap(ptr %end, i64 %tail)
  %huge = getelementptr i8, ptr %start, i64 %in_small_pages
  %huge_length = sub i64 %length, %in_small_pages
  call i32 @madvise(ptr %huge, i64 %huge_length, i32 $MADV_HUGEPAGE)
  ret ptr %start
none:
  ret ptr null
}

define internal void @unmap_pages(ptr %start, i64 %length) alwaysinline {
  call i32 @munmap(ptr %start, i64 %length)
  ret void
}

; Swaps mapped pages for fresh zeros. After a false, they may only be unmapped.
define internal i1 @renew_pages(ptr %start, i64 %length) alwaysinline {
  br i1 $DROPPED_PAGES_ARE_ZEROS, label %drop, label %refuse
drop:
  %error = call i32 @madvise(ptr %start, i64 %length, i32 $MADV_DONTNEED)
  %is_dropped = icmp eq i32 %error, 0
  ret i1 %is_dropped
refuse:
  ret i1 false
}
