; Runs a GPU kernel on one thread of the CPU. Each of its threads is a fiber, which runs until it has to wait.
; `makecontext` gives a fiber its stack. After that it switches by `_longjmp`, which needs no system call.

declare i32 @getcontext(ptr) returns_twice
declare i32 @setcontext(ptr)
declare void @makecontext(ptr, ptr, i32, ...)
declare i32 @_setjmp(ptr) returns_twice
declare void @_longjmp(ptr, i32) noreturn

@run = internal global ptr null ; the record `simulation`
@current = internal global i64 0 ; which fiber
@first_block = internal global i64 0
@has_moved = internal global i1 false
@scheduler = internal global [64 x i64] zeroinitializer, align 16
@start = internal global [1024 x i64] zeroinitializer, align 16 ; a ucontext_t

; The first words of a fiber's memory. Its stack is the rest.
%Fiber = type {[64 x i64], i64, i64, i64, [2 x i64], [2 x i64]}
;              saved      started finished shown  its warp's gate, its block's (in the first fiber of each)

define internal i64 @setting(i64 %field) alwaysinline {
  %record = load ptr, ptr @run
  %value = call i64 @word(ptr %record, i64 %field)
  ret i64 %value
}

define internal ptr @fiber_at(i64 %number) alwaysinline {
  %memory = call i64 @setting(i64 $simulation.fibers)
  %bytes = call i64 @setting(i64 $simulation.fiber_bytes)
  %distance = mul i64 %number, %bytes
  %address = add i64 %memory, %distance
  %fiber = inttoptr i64 %address to ptr
  ret ptr %fiber
}

define internal ptr @shown_by(i64 %number) alwaysinline {
  %fiber = call ptr @fiber_at(i64 %number)
  %place = getelementptr %Fiber, ptr %fiber, i32 0, i32 3
  ret ptr %place
}

define i64 @fuseir_gpu_thread() {
  %current = load i64, ptr @current
  %threads = call i64 @setting(i64 $simulation.threads)
  %thread = urem i64 %current, %threads
  ret i64 %thread
}

define internal i64 @place_of_block() alwaysinline {
  %current = load i64, ptr @current
  %threads = call i64 @setting(i64 $simulation.threads)
  %place = udiv i64 %current, %threads
  ret i64 %place
}

define i64 @fuseir_gpu_block() {
  %first = load i64, ptr @first_block
  %place = call i64 @place_of_block()
  %block = add i64 %first, %place
  ret i64 %block
}

define ptr @fuseir_gpu_shared() {
  %first = call i64 @setting(i64 $simulation.shared)
  %step = call i64 @setting(i64 $simulation.shared_step)
  %place = call i64 @place_of_block()
  %distance = mul i64 %place, %step
  %address = add i64 %first, %distance
  %shared = inttoptr i64 %address to ptr
  ret ptr %shared
}

define void @fuseir_gpu_pause() noinline {
  %current = load i64, ptr @current
  %fiber = call ptr @fiber_at(i64 %current)
  %jumped = call i32 @_setjmp(ptr %fiber)
  %is_back = icmp ne i32 %jumped, 0
  br i1 %is_back, label %resumed, label %leave
leave:
  call void @_longjmp(ptr @scheduler, i32 1)
  unreachable
resumed:
  ret void
}

; A gate is a count of arrivals, and of how often it has opened.
define internal void @meet(ptr %gate, i64 %count) {
entry:
  %openings = call ptr @at(ptr %gate, i64 1)
  %seen = load volatile i64, ptr %openings
  %before = load volatile i64, ptr %gate
  %arrived = add i64 %before, 1
  store volatile i64 %arrived, ptr %gate
  store i1 true, ptr @has_moved
  %is_last = icmp eq i64 %arrived, %count
  br i1 %is_last, label %open, label %wait
open:
  %next = add i64 %seen, 1
  store volatile i64 %next, ptr %openings
  store volatile i64 0, ptr %gate
  br label %wait
wait: ; the last waits too, so that all go on in the order that was asked for
  call void @fuseir_gpu_pause()
  %now = load volatile i64, ptr %openings
  %is_shut = icmp eq i64 %now, %seen
  br i1 %is_shut, label %wait, label %done
done:
  store i1 true, ptr @has_moved
  ret void
}

define void @fuseir_gpu_barrier() {
  %current = load i64, ptr @current
  %thread = call i64 @fuseir_gpu_thread()
  %first = sub i64 %current, %thread
  %fiber = call ptr @fiber_at(i64 %first)
  %gate = getelementptr %Fiber, ptr %fiber, i32 0, i32 5
  %threads = call i64 @setting(i64 $simulation.threads)
  call void @meet(ptr %gate, i64 %threads)
  ret void
}

define internal void @meet_warp(i64 %current) {
  %first = and i64 %current, -32
  %fiber = call ptr @fiber_at(i64 %first)
  %gate = getelementptr %Fiber, ptr %fiber, i32 0, i32 4
  call void @meet(ptr %gate, i64 32)
  ret void
}

define i32 @fuseir_gpu_shuffle(i32 %value, i32 %distance) {
  %current = load i64, ptr @current
  %own = call ptr @shown_by(i64 %current)
  store volatile i32 %value, ptr %own
  call void @meet_warp(i64 %current)
  %bit = zext i32 %distance to i64
  %partner = xor i64 %current, %bit
  %theirs = call ptr @shown_by(i64 %partner)
  %found = load volatile i32, ptr %theirs
  call void @meet_warp(i64 %current)
  ret i32 %found
}

define i32 @fuseir_gpu_ballot(i32 %vote) {
entry:
  %current = load i64, ptr @current
  %first = and i64 %current, -32
  %own = call ptr @shown_by(i64 %current)
  store volatile i32 %vote, ptr %own
  call void @meet_warp(i64 %current)
  br label %gather
gather:
  %left = phi i64 [32, %entry], [%lane, %gather]
  %votes = phi i32 [0, %entry], [%more_votes, %gather]
  %lane = sub i64 %left, 1
  %voter = add i64 %first, %lane
  %theirs = call ptr @shown_by(i64 %voter)
  %found = load volatile i32, ptr %theirs
  %shifted = shl i32 %votes, 1
  %more_votes = or i32 %shifted, %found
  %more = icmp ne i64 %lane, 0
  br i1 %more, label %gather, label %done
done:
  call void @meet_warp(i64 %current)
  ret i32 %more_votes
}

; A fiber serves one thread after another.
define internal void @serve() {
entry:
  br label %thread
thread:
  %address = call i64 @setting(i64 $simulation.kernel)
  %kernel = inttoptr i64 %address to ptr
  %words = call i64 @setting(i64 $simulation.parameter)
  %parameter = inttoptr i64 %words to ptr
  call void %kernel(ptr %parameter)
  %current = load i64, ptr @current
  %fiber = call ptr @fiber_at(i64 %current)
  %finished = getelementptr %Fiber, ptr %fiber, i32 0, i32 2
  store i64 1, ptr %finished
  store i1 true, ptr @has_moved
  call void @fuseir_gpu_pause()
  br label %thread
}

define internal void @resume(ptr %fiber) noinline {
  %jumped = call i32 @_setjmp(ptr @scheduler)
  %is_back = icmp ne i32 %jumped, 0
  br i1 %is_back, label %done, label %choose
choose:
  %started = getelementptr %Fiber, ptr %fiber, i32 0, i32 1
  %flag = load i64, ptr %started
  %is_new = icmp eq i64 %flag, 0
  br i1 %is_new, label %make, label %jump
make:
  store i64 1, ptr %started
  call i32 @getcontext(ptr @start)
  %stack = getelementptr i8, ptr %fiber, i64 1024
  %bytes = call i64 @setting(i64 $simulation.fiber_bytes)
  %stack_bytes = sub i64 %bytes, 1024
  call void @set_pointer(ptr @start, i64 2, ptr %stack) ; glibc's uc_stack.ss_sp and ss_size
  call void @set_word(ptr @start, i64 4, i64 %stack_bytes)
  call void (ptr, ptr, i32, ...) @makecontext(ptr @start, ptr @serve, i32 0)
  call i32 @setcontext(ptr @start)
  unreachable
jump:
  call void @_longjmp(ptr %fiber, i32 1)
  unreachable
done:
  ret void
}

; Runs `together` blocks at once, to their end. False if some thread waits for one that never comes.
define internal i1 @run_together(i64 %together, i1 %backwards) {
entry:
  %threads = call i64 @setting(i64 $simulation.threads)
  %count = mul i64 %threads, %together
  %last = sub i64 %count, 1
  %shared_bytes = call i64 @setting(i64 $simulation.shared_bytes)
  br label %prepare
prepare:
  %number = phi i64 [0, %entry], [%following, %prepared]
  store i64 %number, ptr @current
  %fresh = call ptr @fiber_at(i64 %number)
  %flag = getelementptr %Fiber, ptr %fresh, i32 0, i32 2
  store i64 0, ptr %flag
  %thread = call i64 @fuseir_gpu_thread()
  %is_first = icmp eq i64 %thread, 0
  br i1 %is_first, label %poison, label %prepared
poison:
  %shared = call ptr @fuseir_gpu_shared()
  call ptr @memset(ptr %shared, i32 255, i64 %shared_bytes)
  br label %prepared
prepared:
  %following = add i64 %number, 1
  %unprepared = icmp ult i64 %following, %count
  br i1 %unprepared, label %prepare, label %sweep
sweep:
  store i1 false, ptr @has_moved
  br label %look
look:
  %turn = phi i64 [0, %sweep], [%next, %passed]
  %any = phi i1 [false, %sweep], [%any_so_far, %passed]
  %mirrored = sub i64 %last, %turn
  %chosen = select i1 %backwards, i64 %mirrored, i64 %turn
  %fiber = call ptr @fiber_at(i64 %chosen)
  %finished = getelementptr %Fiber, ptr %fiber, i32 0, i32 2
  %was_finished = load volatile i64, ptr %finished
  %is_live = icmp eq i64 %was_finished, 0
  br i1 %is_live, label %run, label %passed
run:
  store i64 %chosen, ptr @current
  call void @resume(ptr %fiber)
  br label %passed
passed:
  %is_finished = load volatile i64, ptr %finished
  %is_still_live = icmp eq i64 %is_finished, 0
  %any_so_far = or i1 %any, %is_still_live
  %next = add i64 %turn, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %look, label %swept
swept:
  %has_moved = load volatile i1, ptr @has_moved
  %goes_on = and i1 %has_moved, %any_so_far
  br i1 %goes_on, label %sweep, label %done
done:
  %has_ended = xor i1 %any_so_far, true
  ret i1 %has_ended
}

; Gives 0 if the kernel is stuck. The fibers' memory then has to be cleared before it is used again.
define i32 @fuseir_simulate(ptr %record) {
entry:
  store ptr %record, ptr @run
  %blocks = call i64 @setting(i64 $simulation.blocks)
  %together = call i64 @setting(i64 $simulation.together)
  %direction = call i64 @setting(i64 $simulation.backwards)
  %backwards = icmp ne i64 %direction, 0
  br label %group
group:
  %done_so_far = phi i64 [0, %entry], [%next, %ended]
  %next = add i64 %done_so_far, %together
  %mirrored = sub i64 %blocks, %next
  %first = select i1 %backwards, i64 %mirrored, i64 %done_so_far
  store i64 %first, ptr @first_block
  %has_ended = call i1 @run_together(i64 %together, i1 %backwards)
  br i1 %has_ended, label %ended, label %stuck
ended:
  %more = icmp ult i64 %next, %blocks
  br i1 %more, label %group, label %done
done:
  ret i32 1
stuck:
  ret i32 0
}
