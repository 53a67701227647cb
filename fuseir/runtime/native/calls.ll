; A running program's dealings with Python: the GIL, signals, errors and library routines.

@fuseir_main_thread = global i64 0 ; the only one that Python runs signal handlers on

@name_of_raise_for = private constant [10 x i8] c"raise_for\00"
@name_of_call_routine = private constant [13 x i8] c"call_routine\00"
@number_and_address = private constant [3 x i8] c"LL\00"

; Runs a program on a frame whose arguments are in place. Gives OK, REFUSED, or RAISED with the
; exception set. It is entered and left with the GIL.
define i32 @fuseir_run(ptr %run, ptr %frame, ptr %program) {
  %self = call i64 @this_thread()
  call void @set_pointer(ptr %frame, i64 $frame.program, ptr %program)
  call void @set_word(ptr %frame, i64 $frame.owner, i64 %self)
  call void @set_pointer(ptr %frame, i64 $frame.thread_state, ptr null)
  call void @set_word(ptr %frame, i64 $frame.polled, i64 0)
  call void @set_word(ptr %frame, i64 $frame.stop, i64 $OK)
  %status = call i32 %run(ptr %frame)
  call void @take_gil(ptr %frame)
  switch i32 %status, label %failed [i32 $OK, label %done
                                     i32 $REFUSED, label %done]
done:
  ret i32 %status
failed:
  %exception = call ptr @PyErr_Occurred()
  %is_set = icmp ne ptr %exception, null
  br i1 %is_set, label %raised, label %raise
raise:
  %number = sext i32 %status to i64
  call i32 @call_back(ptr %frame, ptr @name_of_raise_for, i64 %number, ptr %frame)
  br label %raised
raised:
  ret i32 $RAISED
}

define i32 @fuseir_library(ptr %frame, i64 %routine, ptr %descriptors) {
  %status = call i32 @call_back(ptr %frame, ptr @name_of_call_routine, i64 %routine, ptr %descriptors)
  ret i32 %status
}

define void @fuseir_take_gil(ptr %frame) {
  call void @take_gil(ptr %frame)
  ret void
}

; Calls a method of the frame's `Program`.
define internal i32 @call_back(ptr %frame, ptr %method, i64 %number, ptr %address) {
  call void @take_gil(ptr %frame)
  %program = call ptr @pointer(ptr %frame, i64 $frame.program)
  %result = call ptr (ptr, ptr, ptr, ...) @PyObject_CallMethod(
    ptr %program, ptr %method, ptr @number_and_address, i64 %number, ptr %address)
  call void @Py_DecRef(ptr %result) ; it takes null too
  %raised = icmp eq ptr %result, null
  %status = select i1 %raised, i32 $RAISED, i32 $OK
  ret i32 %status
}

; Getting the GIL back from a busy thread takes 5 ms. So it is kept for the first 50 us, and taken
; again for signals only every 100 ms. On a worker thread, this only tells whether to stop.
define i32 @fuseir_poll(ptr %frame) {
  %stop = call i32 @stop_status(ptr %frame)
  %self = call i64 @this_thread()
  %owner = call i64 @word(ptr %frame, i64 $frame.owner)
  %is_owner = icmp eq i64 %self, %owner
  %is_running = icmp eq i32 %stop, $OK
  %should_look = and i1 %is_owner, %is_running
  br i1 %should_look, label %look, label %done
look:
  %now = call i64 @now()
  %polled = call i64 @word(ptr %frame, i64 $frame.polled)
  %is_first = icmp eq i64 %polled, 0
  br i1 %is_first, label %start_clock, label %measure
start_clock:
  call void @set_word(ptr %frame, i64 $frame.polled, i64 %now)
  br label %done
measure:
  %elapsed = sub i64 %now, %polled
  %is_long = icmp sgt i64 %elapsed, 50000
  br i1 %is_long, label %long, label %done
long:
  %main = load i64, ptr @fuseir_main_thread
  %is_main = icmp eq i64 %self, %main
  %is_due = icmp sgt i64 %elapsed, 100000000
  %should_handle = and i1 %is_main, %is_due
  br i1 %should_handle, label %signals, label %let_go
signals:
  call void @set_word(ptr %frame, i64 $frame.polled, i64 %now)
  call void @take_gil(ptr %frame)
  %handled = call i32 @PyErr_CheckSignals()
  %raised = icmp ne i32 %handled, 0
  %status = select i1 %raised, i32 $RAISED, i32 $OK
  call void @stop_unless_ok(ptr %frame, i32 %status)
  br label %let_go
let_go:
  call void @fuseir_drop_gil(ptr %frame)
  br label %done
done:
  %latest = call i32 @stop_status(ptr %frame)
  ret i32 %latest
}

define internal i32 @stop_status(ptr %frame) alwaysinline {
  %place = call ptr @at(ptr %frame, i64 $frame.stop)
  %status = load atomic i32, ptr %place monotonic, align 8
  ret i32 %status
}

define internal void @stop_unless_ok(ptr %frame, i32 %status) alwaysinline {
  %is_ok = icmp eq i32 %status, $OK
  br i1 %is_ok, label %done, label %stop
stop:
  %place = call ptr @at(ptr %frame, i64 $frame.stop)
  cmpxchg ptr %place, i32 $OK, i32 %status monotonic monotonic
  br label %done
done:
  ret void
}

; Within a launch the GIL is already gone, and a worker must not mistake the owner's for its own.
define void @fuseir_drop_gil(ptr %frame) {
  %self = call i64 @this_thread()
  %owner = call i64 @word(ptr %frame, i64 $frame.owner)
  %is_owner = icmp eq i64 %self, %owner
  br i1 %is_owner, label %test, label %done
test:
  %saved = call ptr @pointer(ptr %frame, i64 $frame.thread_state)
  %is_held = icmp eq ptr %saved, null
  br i1 %is_held, label %drop, label %done
drop:
  %state = call ptr @PyEval_SaveThread()
  call void @set_pointer(ptr %frame, i64 $frame.thread_state, ptr %state)
  br label %done
done:
  ret void
}

define internal void @take_gil(ptr %frame) alwaysinline {
  %state = call ptr @pointer(ptr %frame, i64 $frame.thread_state)
  %is_held = icmp eq ptr %state, null
  br i1 %is_held, label %done, label %take
take:
  call void @PyEval_RestoreThread(ptr %state)
  call void @set_pointer(ptr %frame, i64 $frame.thread_state, ptr null)
  br label %done
done:
  ret void
}
