; Runs a launch's chunks on the calling thread and the workers.
;
; The chunks are numbered through all the tasks, and dealt out in equal runs: one share to each thread.
; A thread takes from the front of its own share, so it meets the same data at every launch, and then
; from the back of the others'. The caller waits only for chunks that have been claimed, never for a
; thread, so a worker that gets no CPU costs nothing.
;
; One launch at a time has the workers. Any other runs on its own thread.

%Job = type {ptr, ptr} ; the frame and the tasks
%Cursor = type {ptr, i64} ; a task, and the number of its first chunk

@job = internal global %Job zeroinitializer, align 64
@unfinished = internal global i64 0, align 64 ; chunks; the job's memory is valid until this is 0

define i32 @fuseir_launch(ptr %frame, ptr %tasks, i64 %count) {
  %cursor = alloca %Cursor
  call void @fuseir_drop_gil(ptr %frame)
  %chunks = call i64 @count_chunks(ptr %tasks, i64 %count)
  %threads = call i64 @fuseir_threads()
  %wanted = call i64 @llvm.smin.i64(i64 %threads, i64 %chunks)
  %has_company = icmp sgt i64 %wanted, 1
  %fits_shares = icmp ult i64 %chunks, u0x80000000
  %should_share = and i1 %has_company, %fits_shares
  br i1 %should_share, label %reserve, label %alone
reserve:
  %is_ours = call i1 @reserve_workers()
  br i1 %is_ours, label %together, label %alone
together:
  %width = call i64 @start_workers(i64 %wanted)
  call void @set_pointer(ptr @job, i64 0, ptr %frame)
  call void @set_pointer(ptr @job, i64 1, ptr %tasks)
  store atomic i64 %chunks, ptr @unfinished monotonic, align 8
  call void @deal(i64 %chunks, i64 %width)
  call void @announce(i64 %width)
  call void @work(i64 0, i64 %width)
  call void @await_chunks(ptr %frame)
  call void @release_workers()
  br label %done
alone:
  call void @set_pointer(ptr %cursor, i64 0, ptr null)
  br label %test
test:
  %chunk = phi i64 [0, %alone], [%next, %run]
  %so_far = call i32 @stop_status(ptr %frame)
  %is_running = icmp eq i32 %so_far, $OK
  %more = icmp slt i64 %chunk, %chunks
  %go_on = and i1 %more, %is_running
  br i1 %go_on, label %run, label %done
run:
  call void @run_chunk(ptr %frame, ptr %tasks, ptr %cursor, i64 %chunk)
  %next = add i64 %chunk, 1
  br label %test
done:
  fence seq_cst ; as in `work`
  %status = call i32 @stop_status(ptr %frame)
  ret i32 %status
}

define internal i64 @chunks_of(ptr %task) alwaysinline {
  %given = call i64 @word(ptr %task, i64 $task.chunks)
  %chunks = call i64 @llvm.smax.i64(i64 %given, i64 0)
  ret i64 %chunks
}

define internal i64 @count_chunks(ptr %tasks, i64 %count) alwaysinline {
entry:
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %add]
  %total = phi i64 [0, %entry], [%sum, %add]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %add, label %done
add:
  %task = getelementptr [$task.words x i64], ptr %tasks, i64 %index
  %chunks = call i64 @chunks_of(ptr %task)
  %sum = add i64 %total, %chunks
  %next = add i64 %index, 1
  br label %test
done:
  ret i64 %total
}

; A share is one word: its first chunk in the low half, and its end in the high half.
define internal void @deal(i64 %chunks, i64 %width) alwaysinline {
entry:
  br label %loop
loop:
  %thread = phi i64 [0, %entry], [%next, %loop]
  %first = phi i64 [0, %entry], [%end, %loop]
  %next = add i64 %thread, 1
  %scaled = mul i64 %chunks, %next
  %end = udiv i64 %scaled, %width
  %high = shl i64 %end, 32
  %run = or i64 %high, %first
  %share = call ptr @share_of(i64 %thread)
  store atomic i64 %run, ptr %share release, align 8
  %more = icmp ult i64 %next, %width
  br i1 %more, label %loop, label %done
done:
  ret void
}

; The number of a chunk that is now this thread's to run, or -1.
define internal i64 @claim(ptr %share, i1 %from_front) alwaysinline {
entry:
  br label %look
look:
  %run = load atomic i64, ptr %share monotonic, align 8
  %first = and i64 %run, u0xFFFFFFFF
  %end = lshr i64 %run, 32
  %has_some = icmp ult i64 %first, %end
  br i1 %has_some, label %try, label %none
try:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %rest = add i64 %run, %change
  %swap = cmpxchg ptr %share, i64 %run, i64 %rest acquire monotonic
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %claimed, label %look
claimed:
  %last = sub i64 %end, 1
  %chunk = select i1 %from_front, i64 %first, i64 %last
  ret i64 %chunk
none:
  ret i64 -1
}

; A late worker may arrive in the next launch, or between two. So it reads the job only once it holds
; a chunk; and that job then lasts until the worker reports, at the end.
define internal void @work(i64 %self, i64 %width) {
entry:
  %cursor = alloca %Cursor
  call void @set_pointer(ptr %cursor, i64 0, ptr null)
  br label %take
take:
  %thread = phi i64 [%self, %entry], [%thread, %run], [%neighbour, %move_on]
  %finished = phi i64 [0, %entry], [%one_more, %run], [%finished, %move_on]
  %share = call ptr @share_of(i64 %thread)
  %is_own = icmp eq i64 %thread, %self
  %chunk = call i64 @claim(ptr %share, i1 %is_own)
  %has_one = icmp sge i64 %chunk, 0
  br i1 %has_one, label %run, label %move_on
run:
  %frame = call ptr @pointer(ptr @job, i64 0)
  %tasks = call ptr @pointer(ptr @job, i64 1)
  call void @run_chunk(ptr %frame, ptr %tasks, ptr %cursor, i64 %chunk)
  %one_more = add i64 %finished, 1
  br label %take
move_on:
  %after = add i64 %thread, 1
  %wraps = icmp eq i64 %after, %width
  %neighbour = select i1 %wraps, i64 0, i64 %after
  %is_round = icmp eq i64 %neighbour, %self
  br i1 %is_round, label %report, label %take
report:
  fence seq_cst ; streaming stores are not ordered with the one that reports them
  atomicrmw sub ptr @unfinished, i64 %finished release
  ret void
}

; Skips the chunk if the call has been stopped. The cursor's task is null before a thread's first chunk.
define internal void @run_chunk(ptr %frame, ptr %tasks, ptr %cursor, i64 %chunk) {
entry:
  %last_task = call ptr @pointer(ptr %cursor, i64 0)
  %last_first = call i64 @word(ptr %cursor, i64 1)
  %is_fresh = icmp eq ptr %last_task, null
  %start_task = select i1 %is_fresh, ptr %tasks, ptr %last_task
  %start_first = select i1 %is_fresh, i64 0, i64 %last_first
  %so_far = call i32 @fuseir_poll(ptr %frame)
  %is_running = icmp eq i32 %so_far, $OK
  br i1 %is_running, label %seek, label %done
seek:
  %task = phi ptr [%start_task, %entry], [%earlier, %back], [%later, %forth]
  %first = phi i64 [%start_first, %entry], [%earlier_first, %back], [%end, %forth]
  %is_before = icmp slt i64 %chunk, %first
  br i1 %is_before, label %back, label %forth
back:
  %earlier = getelementptr [$task.words x i64], ptr %task, i64 -1
  %earlier_chunks = call i64 @chunks_of(ptr %earlier)
  %earlier_first = sub i64 %first, %earlier_chunks
  br label %seek
forth:
  %chunks = call i64 @chunks_of(ptr %task)
  %end = add i64 %first, %chunks
  %later = getelementptr [$task.words x i64], ptr %task, i64 1
  %is_after = icmp sge i64 %chunk, %end
  br i1 %is_after, label %seek, label %run
run:
  call void @set_pointer(ptr %cursor, i64 0, ptr %task)
  call void @set_word(ptr %cursor, i64 1, i64 %first)
  %function = call ptr @pointer(ptr %task, i64 $task.function)
  %context = call ptr @pointer(ptr %task, i64 $task.context)
  %within = sub i64 %chunk, %first
  %status = call i32 %function(ptr %context, i64 %within)
  call void @stop_unless_ok(ptr %frame, i32 %status)
  br label %done
done:
  ret void
}

; Spins for 50 us. After that the worker may be waiting for this very core, so yield; after 2 ms, nap.
define internal void @await_chunks(ptr %frame) {
entry:
  %start = call i64 @now()
  br label %look
look:
  %left = load atomic i64, ptr @unfinished acquire, align 8
  %is_finished = icmp eq i64 %left, 0
  br i1 %is_finished, label %done, label %wait
wait:
  call void $PAUSE
  %now = call i64 @now()
  %waited = sub i64 %now, %start
  %is_brief = icmp slt i64 %waited, 50000
  br i1 %is_brief, label %look, label %yield
yield:
  call void @yield_core()
  %is_long = icmp sgt i64 %waited, 2000000
  br i1 %is_long, label %nap, label %look
nap:
  call void @nap(i32 50)
  call i32 @fuseir_poll(ptr %frame)
  br label %look
done:
  ret void
}
