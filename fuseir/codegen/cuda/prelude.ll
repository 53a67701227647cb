; All that kernels use of the GPU itself stands between two lines of dashes. The simulator has its own for that.

; ----

@shared_memory = external addrspace(3) global [0 x i8], align 16

define internal i64 @gpu.thread() alwaysinline {
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %thread = zext i32 %narrow to i64
  ret i64 %thread
}

define internal i64 @gpu.block() alwaysinline {
  %narrow = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %block = zext i32 %narrow to i64
  ret i64 %block
}

define internal ptr @gpu.global(i64 %address) alwaysinline {
  %global = inttoptr i64 %address to ptr addrspace(1)
  %generic = addrspacecast ptr addrspace(1) %global to ptr
  ret ptr %generic
}

define internal ptr @gpu.shared() alwaysinline {
  ret ptr addrspacecast (ptr addrspace(3) @shared_memory to ptr)
}

define internal void @gpu.barrier() alwaysinline convergent {
  call void @llvm.nvvm.barrier.cta.sync.aligned.all(i32 0)
  ret void
}

; The value of the thread whose number differs in the bit `distance`.
define internal i32 @gpu.shuffle(i32 %value, i32 %distance) alwaysinline convergent {
  %other = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %value, i32 %distance, i32 31)
  ret i32 %other
}

define internal i32 @gpu.ballot(i1 %vote) alwaysinline convergent {
  %votes = call i32 @llvm.nvvm.vote.ballot.sync(i32 -1, i1 %vote)
  ret i32 %votes
}

define internal void @gpu.fence() alwaysinline {
  call void @llvm.nvvm.membar.gl()
  ret void
}

; Called while a thread waits for other blocks.
define internal void @gpu.pause() alwaysinline {
  ret void
}

; ----

; Called by every thread of `count` blocks, one of which is the `first`. Tells whether this block arrived last.
; That block, and every block that `waits`, then sees all that the others stored before they arrived.
; The arrivals add up to 2^31, so the top bit flips with the last one, and the counter needs no reset.
define internal i1 @arrive(ptr %counter, i64 %count, i1 %first, i1 %waits) alwaysinline convergent {
entry:
  %shared = call ptr @gpu.shared()
  %flag = getelementptr i8, ptr %shared, i64 $FLAG_OFFSET
  %thread = call i64 @gpu.thread()
  %speaks = icmp eq i64 %thread, 0
  call void @gpu.barrier()
  br i1 %speaks, label %count_in, label %told
count_in:
  %narrow = trunc i64 %count to i32
  %rest = sub i32 -2147483647, %narrow
  %share = select i1 %first, i32 %rest, i32 1
  call void @gpu.fence()
  %before = atomicrmw add ptr %counter, i32 %share syncscope("device") monotonic
  %after = add i32 %before, %share
  %flipped = xor i32 %before, %after
  store i32 %flipped, ptr %flag
  br i1 %waits, label %wait, label %passed
wait:
  call void @gpu.pause()
  %now = load volatile i32, ptr %counter
  %change = xor i32 %before, %now
  %is_open = icmp slt i32 %change, 0
  br i1 %is_open, label %passed, label %wait
passed:
  call void @gpu.fence()
  br label %told
told:
  call void @gpu.barrier()
  %verdict = load i32, ptr %flag
  %is_last = icmp slt i32 %verdict, 0
  ret i1 %is_last
}
