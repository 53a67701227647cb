; Holds BLAS to one thread while ours call it. `blas_threads.py` fills in one pair of functions, or neither.

; MKL and OpenMP keep a count for each calling thread. Without a `get`, `set` gives the former count.
@fuseir_blas_get_own_threads = global ptr null
@fuseir_blas_set_own_threads = global ptr null
; OpenBLAS with threads of its own making keeps one count for the whole process.
@fuseir_blas_get_threads = global ptr null
@fuseir_blas_set_threads = global ptr null

@fuseir_blas_lock = global i64 0
@fuseir_blas_holders = global i64 0
@fuseir_blas_former_threads = global i64 0

define internal i1 @can_hold_blas() alwaysinline {
  %for_thread = load i64, ptr @fuseir_blas_set_own_threads
  %for_process = load i64, ptr @fuseir_blas_set_threads
  %either = or i64 %for_thread, %for_process
  %can_hold = icmp ne i64 %either, 0
  ret i1 %can_hold
}

; Sets the calling thread's count, if it has one, and gives the former.
define internal i32 @swap_own_blas_threads(i32 %count) {
  %get = load ptr, ptr @fuseir_blas_get_own_threads
  %set = load ptr, ptr @fuseir_blas_set_own_threads
  %has_get = icmp ne ptr %get, null
  br i1 %has_get, label %ask, label %without_get
ask:
  %asked = call i32 %get()
  call void %set(i32 %count)
  ret i32 %asked
without_get:
  %has_set = icmp ne ptr %set, null
  br i1 %has_set, label %swap, label %none
swap:
  %given = call i32 %set(i32 %count)
  ret i32 %given
none:
  ret i32 0
}

; The first holder lowers the process's count. The last restores it, unless someone else has set another.
define internal void @change_hold(i64 %change) {
entry:
  %get_threads = load ptr, ptr @fuseir_blas_get_threads
  %set_threads = load ptr, ptr @fuseir_blas_set_threads
  %can_hold = icmp ne ptr %set_threads, null
  br i1 %can_hold, label %count, label %done
count:
  %before = call i64 @lock_holders()
  %after = add i64 %before, %change
  store i64 %after, ptr @fuseir_blas_holders
  %current = call i32 %get_threads()
  %is_first = icmp eq i64 %before, 0
  br i1 %is_first, label %lower, label %not_first
lower:
  store i32 %current, ptr @fuseir_blas_former_threads
  call void %set_threads(i32 1)
  br label %unlock
not_first:
  %is_last = icmp eq i64 %after, 0
  br i1 %is_last, label %restore, label %unlock
restore:
  %former = load i32, ptr @fuseir_blas_former_threads
  %is_ours = icmp eq i32 %current, 1
  %wanted = select i1 %is_ours, i32 %former, i32 %current
  call void %set_threads(i32 %wanted)
  store i32 0, ptr @fuseir_blas_former_threads
  br label %unlock
unlock:
  store atomic i64 0, ptr @fuseir_blas_lock release, align 8
  br label %done
done:
  ret void
}

; The process's count as it is outside any hold. A `new` count other than 0 replaces it.
define i32 @fuseir_blas_swap_lasting_threads(i32 %new) {
entry:
  %holders = call i64 @lock_holders()
  %is_held = icmp ne i64 %holders, 0
  %changes = icmp ne i32 %new, 0
  br i1 %is_held, label %held, label %free
held:
  %former = load i32, ptr @fuseir_blas_former_threads
  %later = select i1 %changes, i32 %new, i32 %former
  store i32 %later, ptr @fuseir_blas_former_threads
  br label %unlock
free:
  %get_threads = load ptr, ptr @fuseir_blas_get_threads
  %current = call i32 %get_threads()
  br i1 %changes, label %set, label %unlock
set:
  %set_threads = load ptr, ptr @fuseir_blas_set_threads
  call void %set_threads(i32 %new)
  br label %unlock
unlock:
  %count = phi i32 [%former, %held], [%current, %free], [%current, %set]
  store atomic i64 0, ptr @fuseir_blas_lock release, align 8
  ret i32 %count
}

; Gives how many there are.
define internal i64 @lock_holders() {
entry:
  br label %try
try:
  %was_locked = atomicrmw xchg ptr @fuseir_blas_lock, i64 1 acquire
  %is_ours = icmp eq i64 %was_locked, 0
  br i1 %is_ours, label %done, label %wait
wait:
  call void @yield_core()
  br label %try
done:
  %holders = load i64, ptr @fuseir_blas_holders
  ret i64 %holders
}
