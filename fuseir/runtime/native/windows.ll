; Clocks, threads and pages on Windows. `posix.ll` defines the same functions, and says what they do.

declare i32 @QueryPerformanceCounter(ptr)
declare i32 @QueryPerformanceFrequency(ptr)
declare ptr @CreateWaitableTimerExW(ptr, ptr, i32, i32)
declare i32 @SetWaitableTimer(ptr, ptr, i32, ptr, ptr, i32)
declare i32 @WaitForSingleObject(ptr, i32)
declare i32 @CloseHandle(ptr)
declare i32 @SwitchToThread()
declare i32 @GetCurrentThreadId()
declare ptr @CreateThread(ptr, i64, ptr, ptr, i32, ptr)
declare void @InitializeSRWLock(ptr)
declare void @AcquireSRWLockExclusive(ptr)
declare void @ReleaseSRWLockExclusive(ptr)
declare void @InitializeConditionVariable(ptr)
declare i32 @SleepConditionVariableSRW(ptr, ptr, i32, i32)
declare void @WakeConditionVariable(ptr)
declare i32 @TlsAlloc()
declare i64 @TlsGetValue(i32)
declare i32 @TlsSetValue(i32, i64)
declare ptr @_aligned_malloc(i64, i64)
declare void @_aligned_free(ptr)
declare ptr @VirtualAlloc(ptr, i64, i32, i32)
declare i32 @VirtualFree(ptr, i64, i32)

define internal i64 @now() {
  %reading = alloca i64
  call i32 @QueryPerformanceFrequency(ptr %reading)
  %frequency = load i64, ptr %reading
  call i32 @QueryPerformanceCounter(ptr %reading)
  %ticks = load i64, ptr %reading
  %per_second = sitofp i64 %frequency to double
  %count = sitofp i64 %ticks to double
  %tick = fdiv double 1.0e9, %per_second
  %nanoseconds = fmul double %count, %tick
  %whole = fptosi double %nanoseconds to i64
  ret i64 %whole
}

; `Sleep` would take up to 16 ms.
define internal void @nap(i32 %microseconds) {
  %due = alloca i64
  %wide = zext i32 %microseconds to i64
  %from_now = mul i64 %wide, -10
  store i64 %from_now, ptr %due
  %timer = call ptr @CreateWaitableTimerExW(ptr null, ptr null, i32 2, i32 u0x1F0003) ; HIGH_RESOLUTION, ALL_ACCESS
  %is_set = call i32 @SetWaitableTimer(ptr %timer, ptr %due, i32 0, ptr null, ptr null, i32 0)
  %forever_or_not_at_all = sub i32 0, %is_set
  call i32 @WaitForSingleObject(ptr %timer, i32 %forever_or_not_at_all)
  call i32 @CloseHandle(ptr %timer)
  ret void
}

define internal void @yield_core() alwaysinline {
  call i32 @SwitchToThread()
  ret void
}

define internal i64 @this_thread() alwaysinline {
  %id = call i32 @GetCurrentThreadId()
  %self = zext i32 %id to i64
  ret i64 %self
}

define internal i1 @start_thread(ptr %handle, ptr %function, ptr %argument, i64 %stack_bytes) alwaysinline {
  ; The flag is STACK_SIZE_PARAM_IS_A_RESERVATION.
  %thread = call ptr @CreateThread(ptr null, i64 %stack_bytes, ptr %function, ptr %argument, i32 u0x10000, ptr null)
  store ptr %thread, ptr %handle
  %is_started = icmp ne ptr %thread, null
  ret i1 %is_started
}

define internal void @join_thread(i64 %handle) alwaysinline {
  %thread = inttoptr i64 %handle to ptr
  call i32 @WaitForSingleObject(ptr %thread, i32 -1)
  call i32 @CloseHandle(ptr %thread)
  ret void
}

define internal void @prepare_waiting(ptr %mutex, ptr %condition) alwaysinline {
  call void @InitializeSRWLock(ptr %mutex)
  call void @InitializeConditionVariable(ptr %condition)
  ret void
}

define internal void @lock(ptr %mutex) alwaysinline {
  call void @AcquireSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @unlock(ptr %mutex) alwaysinline {
  call void @ReleaseSRWLockExclusive(ptr %mutex)
  ret void
}

define internal void @wait(ptr %condition, ptr %mutex) alwaysinline {
  call i32 @SleepConditionVariableSRW(ptr %condition, ptr %mutex, i32 -1, i32 0)
  ret void
}

define internal void @notify(ptr %condition) alwaysinline {
  call void @WakeConditionVariable(ptr %condition)
  ret void
}

define internal void @make_key(ptr %key) alwaysinline {
  %index = call i32 @TlsAlloc()
  store i32 %index, ptr %key
  ret void
}

define internal i64 @own_word(ptr %key) alwaysinline {
  %index = load i32, ptr %key
  %value = call i64 @TlsGetValue(i32 %index)
  ret i64 %value
}

define internal void @set_own_word(ptr %key, i64 %value) alwaysinline {
  %index = load i32, ptr %key
  call i32 @TlsSetValue(i32 %index, i64 %value)
  ret void
}

define internal ptr @alloc_aligned(i64 %bytes) alwaysinline {
  %start = call ptr @_aligned_malloc(i64 %bytes, i64 4096)
  ret ptr %start
}

define internal void @free_aligned(ptr %start) alwaysinline {
  call void @_aligned_free(ptr %start)
  ret void
}

; Huge pages need a privilege that users do not have.
define internal ptr @map_pages(i64 %length, i64 %in_small_pages) alwaysinline {
  %start = call ptr @VirtualAlloc(ptr null, i64 %length, i32 u0x3000, i32 4) ; MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE
  ret ptr %start
}

define internal void @unmap_pages(ptr %start, i64 %length) alwaysinline {
  call i32 @VirtualFree(ptr %start, i64 0, i32 u0x8000) ; MEM_RELEASE
  ret void
}

; It would cost as much as a new mapping.
define internal i1 @renew_pages(ptr %start, i64 %length) alwaysinline {
  ret i1 false
}
