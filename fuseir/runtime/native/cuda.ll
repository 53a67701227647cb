; What a host program asks of the CUDA driver. `fuseir/ir/cuda_frame.py` describes each function.

declare i32 @cuMemAllocFromPoolAsync(ptr, i64, ptr, ptr)
declare i32 @cuMemFreeAsync(ptr, ptr)
declare i32 @cuMemcpyDtoHAsync_v2(ptr, ptr, i64, ptr)
declare i32 @cuMemcpyDtoDAsync_v2(ptr, ptr, i64, ptr)
declare i32 @cuStreamSynchronize(ptr)
declare i32 @cuLaunchKernel(ptr, i32, i32, i32, i32, i32, i32, i32, ptr, ptr, ptr)
declare i32 @cuLaunchCooperativeKernel(ptr, i32, i32, i32, i32, i32, i32, i32, ptr, ptr)

declare i32 @fuseir_library(ptr, i64, ptr)
declare void @fuseir_drop_gil(ptr)

@no_arrays = private constant [2 x i64] zeroinitializer

define internal i32 @status_of(ptr %frame, i32 %result) {
  %failed = icmp ne i32 %result, 0
  br i1 %failed, label %raise, label %done
raise:
  %code = zext i32 %result to i64
  %status = call i32 @fuseir_library(ptr %frame, i64 %code, ptr @no_arrays)
  ret i32 %status
done:
  ret i32 $OK
}

define ptr @fuseir_cuda_alloc(ptr %frame, ptr %stream, i64 %bytes) {
  %place = alloca ptr
  %overflows = icmp slt i64 %bytes, 0
  br i1 %overflows, label %failed, label %ask
ask:
  %some = call i64 @llvm.smax.i64(i64 %bytes, i64 1)
  %pool = call ptr @pointer(ptr %stream, i64 $stream.pool)
  %handle = call ptr @pointer(ptr %stream, i64 $stream.handle)
  %result = call i32 @cuMemAllocFromPoolAsync(ptr %place, i64 %some, ptr %pool, ptr %handle)
  %status = call i32 @status_of(ptr %frame, i32 %result)
  %is_ok = icmp eq i32 %status, $OK
  br i1 %is_ok, label %done, label %failed
done:
  %memory = load ptr, ptr %place
  ret ptr %memory
failed:
  ret ptr null
}

; A fault that makes this fail shows in the next call that can report it.
define void @fuseir_cuda_free(ptr %frame, ptr %stream, ptr %memory) {
  %is_null = icmp eq ptr %memory, null
  br i1 %is_null, label %done, label %free
free:
  %handle = call ptr @pointer(ptr %stream, i64 $stream.handle)
  call i32 @cuMemFreeAsync(ptr %memory, ptr %handle)
  br label %done
done:
  ret void
}

; A stream runs one kernel at a time, so its own workspace serves each that needs no more.
define i32 @fuseir_cuda_launch(ptr %frame, ptr %stream, ptr %handles, ptr %launch, ptr %parameter) {
entry:
  %parameters = alloca ptr
  %blocks = call i64 @word(ptr %launch, i64 $launch.blocks)
  %is_empty = icmp sle i64 %blocks, 0
  br i1 %is_empty, label %nothing, label %find
nothing:
  ret i32 $OK
find:
  %variant = call i64 @word(ptr %launch, i64 $launch.variant)
  %place = call ptr @at(ptr %handles, i64 %variant)
  %function = load volatile ptr, ptr %place
  %is_loaded = icmp ne ptr %function, null
  br i1 %is_loaded, label %measure, label %load
load:
  %address = ptrtoint ptr %place to i64
  %request = sub i64 0, %address
  %loading = call i32 @fuseir_library(ptr %frame, i64 %request, ptr @no_arrays)
  %has_loaded = icmp eq i32 %loading, $OK
  br i1 %has_loaded, label %find, label %raised
raised:
  ret i32 %loading
measure:
  %needed = call i64 @word(ptr %launch, i64 $launch.workspace)
  %capacity = call i64 @word(ptr %stream, i64 $stream.workspace_bytes)
  %own = call ptr @pointer(ptr %stream, i64 $stream.workspace)
  %fits = icmp ule i64 %needed, %capacity
  br i1 %fits, label %fill, label %allocate
allocate:
  %larger = call ptr @fuseir_cuda_alloc(ptr %frame, ptr %stream, i64 %needed)
  %failed = icmp eq ptr %larger, null
  br i1 %failed, label %no_memory, label %fill
no_memory:
  ret i32 $NO_MEMORY
fill:
  %workspace = phi ptr [%own, %measure], [%larger, %allocate]
  %allocated = phi ptr [null, %measure], [%larger, %allocate]
  %counters = call ptr @pointer(ptr %stream, i64 $stream.counters)
  call void @set_pointer(ptr %parameter, i64 $parameter.workspace, ptr %workspace)
  call void @set_pointer(ptr %parameter, i64 $parameter.counters, ptr %counters)
  store ptr %parameter, ptr %parameters
  %bounded = call i64 @llvm.smin.i64(i64 %blocks, i64 4294967295) ; the driver refuses that many
  %grid = trunc i64 %bounded to i32
  %threads = call i64 @word(ptr %launch, i64 $launch.threads)
  %block = trunc i64 %threads to i32
  %bytes = call i64 @word(ptr %launch, i64 $launch.shared)
  %shared = trunc i64 %bytes to i32
  %handle = call ptr @pointer(ptr %stream, i64 $stream.handle)
  %cooperative = call i64 @word(ptr %launch, i64 $launch.cooperative)
  %is_plain = icmp eq i64 %cooperative, 0
  br i1 %is_plain, label %plain, label %together
plain:
  %of_plain = call i32 @cuLaunchKernel(
    ptr %function, i32 %grid, i32 1, i32 1, i32 %block, i32 1, i32 1, i32 %shared, ptr %handle, ptr %parameters, ptr null)
  br label %launched
together:
  %of_together = call i32 @cuLaunchCooperativeKernel(
    ptr %function, i32 %grid, i32 1, i32 1, i32 %block, i32 1, i32 1, i32 %shared, ptr %handle, ptr %parameters)
  br label %launched
launched:
  %result = phi i32 [%of_plain, %plain], [%of_together, %together]
  call void @fuseir_cuda_free(ptr %frame, ptr %stream, ptr %allocated)
  %status = call i32 @status_of(ptr %frame, i32 %result)
  ret i32 %status
}

; As for `fuseir_cuda_free`, a fault shows in the next call that can report it.
define void @fuseir_cuda_copy(ptr %frame, ptr %stream, ptr %target, ptr %source, i64 %bytes) {
  %handle = call ptr @pointer(ptr %stream, i64 $stream.handle)
  call i32 @cuMemcpyDtoDAsync_v2(ptr %target, ptr %source, i64 %bytes, ptr %handle)
  ret void
}

define i32 @fuseir_cuda_fetch(ptr %frame, ptr %stream, ptr %target, ptr %source, i64 %bytes) {
  call void @fuseir_drop_gil(ptr %frame)
  %handle = call ptr @pointer(ptr %stream, i64 $stream.handle)
  %copied = call i32 @cuMemcpyDtoHAsync_v2(ptr %target, ptr %source, i64 %bytes, ptr %handle)
  %waited = call i32 @cuStreamSynchronize(ptr %handle)
  %is_copied = icmp eq i32 %copied, 0
  %result = select i1 %is_copied, i32 %waited, i32 %copied
  %status = call i32 @status_of(ptr %frame, i32 %result)
  ret i32 %status
}
