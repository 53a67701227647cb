; The builtin function that `runtime/shortcut.py` describes. Its `self` is a tuple, laid out as the record `shortcut`.

declare ptr @PyObject_Vectorcall(ptr, ptr, i64, ptr)
declare ptr @PyObject_GetAttr(ptr, ptr)
declare ptr @PyObject_GetItem(ptr, ptr)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare ptr @PyFunction_GetCode(ptr)
declare ptr @PyList_GetItem(ptr, i64)
declare i32 @PyContextVar_Get(ptr, ptr, ptr)
declare void @PyErr_Clear()
declare void @PyErr_NormalizeException(ptr, ptr, ptr)
declare ptr @current_profiler(ptr, ptr)

@profiler_module = external global i8
@profiler_argument = external global i8
@PyDict_Type = external global i8
@PyFunction_Type = external global i8
@_Py_NoneStruct = external global i8
@_Py_FalseStruct = external global i8

@fuseir_shortcut_method = constant {ptr, ptr, i32, ptr} {
  ptr @name, ptr @take_shortcut, i32 130, ptr null ; METH_FASTCALL | METH_KEYWORDS
}
@fuseir_plain_shortcut_method = constant {ptr, ptr, i32, ptr} {ptr @name, ptr @take_plain_shortcut, i32 130, ptr null}

define internal ptr @take_shortcut(ptr %self, ptr %arguments, i64 %count, ptr %keywords) {
entry:
  %room = alloca ptr
  %variable = call ptr @item(ptr %self, i64 $shortcut.variable)
  store ptr null, ptr %room
  call i32 @PyContextVar_Get(ptr %variable, ptr null, ptr %room)
  %state = load ptr, ptr %room
  call void @Py_DecRef(ptr %state) ; the context keeps it alive
  %approved = call ptr @item(ptr %self, i64 $shortcut.approved)
  %wanted = call ptr @PyList_GetItem(ptr %approved, i64 0)
  %is_approved = icmp eq ptr %state, %wanted
  br i1 %is_approved, label %ask, label %long_way
ask: ; a profiler sees only the long way, which has a frame
  %profiler = call ptr @current_profiler(ptr @profiler_module, ptr @profiler_argument)
  %its_type = call ptr @pointer(ptr %profiler, i64 $object.type)
  call void @Py_DecRef(ptr %profiler)
  %is_off = icmp eq ptr %profiler, @_Py_NoneStruct
  %is_a_hook = icmp eq ptr %its_type, @PyFunction_Type ; from `sys.setprofile`, which only Python 3.11 reports here
  %is_unwatched = or i1 %is_off, %is_a_hook
  br i1 %is_unwatched, label %look, label %long_way
look:
  %holds = call i1 @are_unchanged(ptr %self)
  br i1 %holds, label %run, label %long_way
run:
  %results = call ptr @bind_and_call(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  %raised = icmp eq ptr %results, null
  br i1 %raised, label %failed, label %answered
failed:
  %is_retaken = call i1 @retakes_error(ptr %self)
  br i1 %is_retaken, label %long_way, label %raise
raise:
  ret ptr null
answered:
  %is_unbound = icmp eq ptr %results, @unbound
  br i1 %is_unbound, label %long_way, label %ran
ran:
  %is_refused = icmp eq ptr %results, @_Py_NotImplementedStruct
  br i1 %is_refused, label %refused, label %taken
refused:
  call void @Py_DecRef(ptr %results)
  %later = call ptr @pass_on(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %later
taken:
  %lone = call ptr @item(ptr %self, i64 $shortcut.lone)
  %is_tuple = icmp eq ptr %lone, @_Py_NoneStruct
  br i1 %is_tuple, label %choose, label %as_it_is
as_it_is:
  ret ptr %results
choose:
  %pick = call ptr @item(ptr %self, i64 $shortcut.pick)
  %gives_none = icmp eq ptr %pick, @_Py_NoneStruct
  br i1 %gives_none, label %none, label %some
none:
  call void @Py_IncRef(ptr %pick)
  br label %done
some:
  store ptr %results, ptr %room
  %picked = call ptr @PyObject_Vectorcall(ptr %pick, ptr %room, i64 1, ptr null)
  br label %done
done:
  %result = phi ptr [%pick, %none], [%picked, %some]
  call void @Py_DecRef(ptr %results)
  ret ptr %result
long_way:
  %outcome = call ptr @go_the_long_way(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %outcome
}

; Passing a call on is always safe, so the watches can wait until the arguments fit.
define internal ptr @take_plain_shortcut(ptr %self, ptr %arguments, i64 %count, ptr %keywords) {
entry:
  %answer = call ptr @bind_and_call(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  %is_unbound = icmp eq ptr %answer, @unbound
  br i1 %is_unbound, label %long_way, label %sifted
sifted:
  %is_taken = icmp eq ptr %answer, @_Py_TrueStruct
  br i1 %is_taken, label %look, label %refused
look:
  %holds = call i1 @are_unchanged(ptr %self)
  br i1 %holds, label %run, label %long_way
run:
  %call = call ptr @item(ptr %self, i64 $shortcut.call)
  %result = call ptr @PyObject_Vectorcall(ptr %call, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %result
refused:
  %later = call ptr @pass_on(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %later
long_way:
  %outcome = call ptr @go_the_long_way(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %outcome
}

define internal ptr @pass_on(ptr %self, ptr %arguments, i64 %count, ptr %keywords) {
  %namespace = call ptr @item(ptr %self, i64 $shortcut.namespace)
  %name = call ptr @item(ptr %self, i64 $shortcut.name_of_next)
  %next = call ptr @PyObject_GetItem(ptr %namespace, ptr %name) ; if it compiles, on any thread, it replaces itself
  %outcome = call ptr @PyObject_Vectorcall(ptr %next, ptr %arguments, i64 %count, ptr %keywords)
  call void @Py_DecRef(ptr %next)
  ret ptr %outcome
}

define internal ptr @go_the_long_way(ptr %self, ptr %arguments, i64 %count, ptr %keywords) {
  call void @PyErr_Clear() ; a lookup that failed here fails there too, and is handled
  %otherwise = call ptr @item(ptr %self, i64 $shortcut.otherwise)
  %outcome = call ptr @PyObject_Vectorcall(ptr %otherwise, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %outcome
}

; A plain shortcut only tests the arguments, and gives True or False without a reference.
; A tuple for a lone result would be a fifth of the time of a small call.
define internal ptr @call_bound(ptr %self, ptr %arguments, i64 %count) alwaysinline {
  %sieves = call ptr @item(ptr %self, i64 $shortcut.sieves)
  %is_compiled = icmp eq ptr %sieves, @_Py_NoneStruct
  br i1 %is_compiled, label %compiled, label %plain
plain:
  %passes = call i1 @pass_sieves(ptr %sieves, ptr %arguments, i64 %count)
  %answer = select i1 %passes, ptr @_Py_TrueStruct, ptr @_Py_FalseStruct
  ret ptr %answer
compiled:
  %lone = call ptr @item(ptr %self, i64 $shortcut.lone)
  %is_tuple = icmp eq ptr %lone, @_Py_NoneStruct
  br i1 %is_tuple, label %through_python, label %directly
directly:
  %result = call ptr @enter_for(ptr %lone, ptr %arguments, i64 %count, i1 true)
  ret ptr %result
through_python:
  %call = call ptr @item(ptr %self, i64 $shortcut.call)
  %results = call ptr @PyObject_Vectorcall(ptr %call, ptr %arguments, i64 %count, ptr null)
  ret ptr %results
}

; An error is still set afterwards: the same one, unless `retakes` has raised another.
define internal i1 @retakes_error(ptr %self) {
entry:
  %type = alloca ptr
  %error = alloca ptr
  %traceback = alloca ptr
  %retakes = call ptr @item(ptr %self, i64 $shortcut.retakes)
  %takes_none = icmp eq ptr %retakes, @_Py_NoneStruct
  br i1 %takes_none, label %no, label %ask
ask:
  call void @PyErr_Fetch(ptr %type, ptr %error, ptr %traceback)
  call void @PyErr_NormalizeException(ptr %type, ptr %error, ptr %traceback)
  %answer = call ptr @PyObject_Vectorcall(ptr %retakes, ptr %error, i64 1, ptr null)
  %its_type = load ptr, ptr %type
  %itself = load ptr, ptr %error
  %its_traceback = load ptr, ptr %traceback
  %is_interrupted = icmp eq ptr %answer, null
  br i1 %is_interrupted, label %interrupted, label %answered
answered:
  call void @PyErr_Restore(ptr %its_type, ptr %itself, ptr %its_traceback)
  %is_true = icmp ne ptr %answer, @_Py_FalseStruct
  call void @Py_DecRef(ptr %answer)
  ret i1 %is_true
interrupted:
  call void @Py_DecRef(ptr %its_type)
  call void @Py_DecRef(ptr %itself)
  call void @Py_DecRef(ptr %its_traceback)
  br label %no
no:
  ret i1 false
}

define internal i1 @are_unchanged(ptr %self) alwaysinline {
entry:
  %watches = call ptr @item(ptr %self, i64 $shortcut.watches)
  %count = call i64 @word(ptr %watches, i64 $tuple.length)
  br label %test
test:
  %index = phi i64 [0, %entry], [%next, %look]
  %more = icmp slt i64 %index, %count
  br i1 %more, label %look, label %done
look:
  %watch = call ptr @item(ptr %watches, i64 %index)
  %holds = call i1 @is_unchanged(ptr %watch)
  %next = add i64 %index, 1
  br i1 %holds, label %test, label %done
done:
  %is_all = phi i1 [true, %test], [false, %look]
  ret i1 %is_all
}

; A watch is a dict, a key and, unless the key is to be absent, its value; or an object, a name and its attribute.
; Of a function, only `__code__` is watched.
define internal i1 @is_unchanged(ptr %watch) alwaysinline {
entry:
  %owner = call ptr @item(ptr %watch, i64 0)
  %name = call ptr @item(ptr %watch, i64 1)
  %type = call ptr @pointer(ptr %owner, i64 $object.type)
  %is_dict = icmp eq ptr %type, @PyDict_Type
  br i1 %is_dict, label %entry_of_dict, label %not_dict
not_dict:
  %is_function = icmp eq ptr %type, @PyFunction_Type
  br i1 %is_function, label %code, label %attribute
code:
  %code_found = call ptr @PyFunction_GetCode(ptr %owner)
  br label %found
entry_of_dict:
  %item_found = call ptr @PyDict_GetItemWithError(ptr %owner, ptr %name)
  br label %found
attribute:
  %attribute_found = call ptr @PyObject_GetAttr(ptr %owner, ptr %name)
  call void @Py_DecRef(ptr %attribute_found) ; only its address is compared, and the watch keeps the right one alive
  br label %found
found:
  %value = phi ptr [%item_found, %entry_of_dict], [%code_found, %code], [%attribute_found, %attribute]
  %length = call i64 @word(ptr %watch, i64 $tuple.length)
  %has_value = icmp eq i64 %length, 3
  br i1 %has_value, label %compare, label %absent
compare:
  %expected = call ptr @item(ptr %watch, i64 2)
  %is_same = icmp eq ptr %value, %expected
  ret i1 %is_same
absent:
  %is_absent = icmp eq ptr %value, null
  ret i1 %is_absent
}
