; What every native part starts with: the C library, CPython, and access to records of 64-bit words.

declare ptr @malloc(i64)
declare void @free(ptr)
declare ptr @memcpy(ptr, ptr, i64)
declare ptr @memset(ptr, i32, i64)
declare void @qsort(ptr, i64, i64, ptr)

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
