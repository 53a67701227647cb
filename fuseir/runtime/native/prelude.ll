; What every native part starts with: the C library, CPython, and access to records of 64-bit words.

declare ptr @malloc(i64)
declare i32 @posix_memalign(ptr, i64, i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
declare void @qsort(ptr, i64, i64, ptr)
declare ptr @mmap(ptr, i64, i32, i32, i32, i64)
declare i32 @munmap(ptr, i64)
declare i32 @madvise(ptr, i64, i32)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @usleep(i32)
declare i64 @pthread_self()

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyErr_Occurred()
declare ptr @PyErr_NoMemory()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i32 @PyErr_CheckSignals()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare ptr @PyObject_CallMethod(ptr, ptr, ptr, ...)

define internal ptr @at(ptr %record, i64 %field) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %field
  ret ptr %place
}

define internal i64 @word(ptr %record, i64 %field) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %field
  %value = load i64, ptr %place
  ret i64 %value
}

define internal ptr @pointer(ptr %record, i64 %field) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %field
  %value = load ptr, ptr %place
  ret ptr %value
}

define internal void @set_word(ptr %record, i64 %field, i64 %value) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %field
  store i64 %value, ptr %place
  ret void
}

define internal void @set_pointer(ptr %record, i64 %field, ptr %value) alwaysinline {
  %place = getelementptr i64, ptr %record, i64 %field
  store ptr %value, ptr %place
  ret void
}

; Nanoseconds.
define internal i64 @now() {
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 $CLOCK_MONOTONIC, ptr %time)
  %seconds = call i64 @word(ptr %time, i64 0)
  %fraction = call i64 @word(ptr %time, i64 1)
  %whole = mul i64 %seconds, 1000000000
  %total = add i64 %whole, %fraction
  ret i64 %total
}
