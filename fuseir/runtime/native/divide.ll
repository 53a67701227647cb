; Cuts a kernel's nests into chunks. The cut follows from the sizes alone, so no sum depends on the threads.

define i32 @fuseir_run_nests(ptr %frame, ptr %tasks, i64 %count, i64 %work_for_threads, i64 %chunk_work_log2) {
entry:
  br label %weigh
weigh:
  %index = phi i64 [0, %entry], [%next, %weigh]
  %so_far = phi i64 [0, %entry], [%total, %weigh]
  %task = getelementptr [$task.words x i64], ptr %tasks, i64 %index
  %context = call ptr @pointer(ptr %task, i64 $task.context)
  %work = call i64 @word(ptr %context, i64 $context.work)
  %total = call i64 @llvm.uadd.sat.i64(i64 %so_far, i64 %work)
  %next = add i64 %index, 1
  %unweighed = icmp ult i64 %next, %count
  br i1 %unweighed, label %weigh, label %choose
choose:
  %end = getelementptr [$task.words x i64], ptr %tasks, i64 %count
  %is_large = icmp uge i64 %total, %work_for_threads
  br i1 %is_large, label %cut, label %whole
cut:
  %uncut = phi ptr [%tasks, %choose], [%next_uncut, %cut]
  call void @cut_into_chunks(ptr %uncut, i64 %chunk_work_log2)
  %next_uncut = getelementptr [$task.words x i64], ptr %uncut, i64 1
  %all_cut = icmp eq ptr %next_uncut, %end
  br i1 %all_cut, label %launch, label %cut
launch:
  %launched = call i32 @fuseir_launch(ptr %frame, ptr %tasks, i64 %count)
  ret i32 %launched
whole:
  %waiting = phi ptr [%tasks, %choose], [%next_waiting, %whole]
  %status = call i32 @run_whole(ptr %waiting)
  %next_waiting = getelementptr [$task.words x i64], ptr %waiting, i64 1
  %more = icmp ne ptr %next_waiting, %end
  %is_ok = icmp eq i32 %status, $OK
  %go_on = and i1 %more, %is_ok
  br i1 %go_on, label %whole, label %done
done:
  ret i32 %status
}

define i32 @fuseir_run_until_settled(ptr %frame, ptr %task, i64 %count, i64 %work_for_threads, i64 %chunk_work_log2) {
  %context = call ptr @pointer(ptr %task, i64 $task.context)
  %work = call i64 @word(ptr %context, i64 $context.work)
  %is_large = icmp uge i64 %work, %work_for_threads
  %is_brief = icmp ult i64 %work, u0x100000000 ; the trial keeps the GIL
  %should_try = and i1 %is_large, %is_brief
  br i1 %should_try, label %try, label %run
try:
  %extent = call i64 @word(ptr %context, i64 $context.trips)
  %granule = call i64 @word(ptr %context, i64 $context.granule)
  %most_chunks = call i64 @word(ptr %context, i64 $context.chunks)
  %share = lshr i64 %extent, 5
  %generous = add i64 %share, %granule
  %whole_granules = sub i64 0, %granule
  %trips = and i64 %generous, %whole_granules
  call void @set_word(ptr %context, i64 $context.trips, i64 %trips)
  %tried = call i32 @run_whole(ptr %task)
  %stopped = call i64 @word(ptr %context, i64 $context.stopped)
  %is_open = icmp eq i64 %stopped, -1
  %is_ok = icmp eq i32 %tried, $OK
  %go_on = and i1 %is_open, %is_ok
  br i1 %go_on, label %restore, label %settled
settled:
  ret i32 %tried
restore:
  call void @set_word(ptr %context, i64 $context.trips, i64 %extent)
  call void @set_word(ptr %context, i64 $context.chunks, i64 %most_chunks)
  br label %run
run:
  %status = call i32 @fuseir_run_nests(ptr %frame, ptr %task, i64 %count, i64 %work_for_threads, i64 %chunk_work_log2)
  ret i32 %status
}

; On entry, `trips` is the whole extent of the divided loop, and `chunks` and `parts` are the log2 of the most allowed.
define internal void @cut_into_chunks(ptr %task, i64 %chunk_work_log2) alwaysinline {
  %context = call ptr @pointer(ptr %task, i64 $task.context)
  %work = call i64 @word(ptr %context, i64 $context.work)
  %extent = call i64 @word(ptr %context, i64 $context.trips)
  %granule = call i64 @word(ptr %context, i64 $context.granule)
  %most_chunks = call i64 @word(ptr %context, i64 $context.chunks)
  %most_parts = call i64 @word(ptr %context, i64 $context.parts)
  ; More work gives both more chunks and longer ones: the count grows as its two-thirds power.
  %shares = lshr i64 %work, %chunk_work_log2
  %share_zeros = call i64 @llvm.ctlz.i64(i64 %shares, i1 false)
  %share_bits = sub i64 65, %share_zeros
  %scaled = mul i64 %share_bits, 43
  %wanted = lshr i64 %scaled, 6
  %exponent = call i64 @llvm.smin.i64(i64 %wanted, i64 %most_chunks)
  %at_least_one = call i64 @llvm.smax.i64(i64 %extent, i64 1)
  %last = sub i64 %at_least_one, 1
  %rough = lshr i64 %last, %exponent
  %generous = add i64 %rough, %granule
  %whole_granules = sub i64 0, %granule
  %trips = and i64 %generous, %whole_granules
  %last_chunk = udiv i64 %last, %trips
  %outer_chunks = add i64 %last_chunk, 1
  ; What the divided loop is too short to give, the subdivided one makes up.
  %chunk_zeros = call i64 @llvm.ctlz.i64(i64 %outer_chunks, i1 false)
  %given = sub i64 63, %chunk_zeros
  %allowed = call i64 @llvm.smin.i64(i64 %exponent, i64 %most_parts)
  %parts = call i64 @llvm.usub.sat.i64(i64 %allowed, i64 %given)
  %chunks = shl i64 %outer_chunks, %parts
  call void @set_word(ptr %context, i64 $context.trips, i64 %trips)
  call void @set_word(ptr %context, i64 $context.chunks, i64 %chunks)
  call void @set_word(ptr %context, i64 $context.parts, i64 %parts)
  call void @set_word(ptr %task, i64 $task.chunks, i64 %chunks)
  ret void
}

define internal i32 @run_whole(ptr %task) alwaysinline {
  %function = call ptr @pointer(ptr %task, i64 $task.function)
  %context = call ptr @pointer(ptr %task, i64 $task.context)
  call void @set_word(ptr %context, i64 $context.chunks, i64 1)
  call void @set_word(ptr %context, i64 $context.parts, i64 0)
  %status = call i32 %function(ptr %context, i64 0)
  ret i32 %status
}
