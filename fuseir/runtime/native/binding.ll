; Gives each parameter of a shortcut's function its value, as Python would. Anything odd is left to Python.

declare ptr @PyFunction_GetDefaults(ptr)
declare ptr @PyFunction_GetKwDefaults(ptr)

@unbound = private constant i8 0

; It gives `@unbound` unless each parameter has one value, and each argument one parameter.
define internal ptr @bind_and_call(ptr %self, ptr %arguments, i64 %count, ptr %keywords) alwaysinline {
entry:
  %parameters = call ptr @item(ptr %self, i64 $shortcut.parameters)
  %wanted = call i64 @word(ptr %parameters, i64 $tuple.length)
  %positional = call ptr @item(ptr %self, i64 $shortcut.positional)
  %most = call i64 @word(ptr %positional, i64 $tuple.length)
  %is_too_many = icmp sgt i64 %count, %most
  br i1 %is_too_many, label %refuse, label %counted
counted:
  %is_complete = icmp eq i64 %count, %wanted
  %is_positional = icmp eq ptr %keywords, null
  %is_bound = and i1 %is_complete, %is_positional
  br i1 %is_bound, label %as_given, label %incomplete
as_given:
  %outcome = call ptr @call_bound(ptr %self, ptr %arguments, i64 %count)
  ret ptr %outcome
incomplete:
  %fits = icmp sle i64 %wanted, 32
  br i1 %fits, label %complete, label %refuse
complete:
  %results = call ptr @complete_and_call(ptr %self, ptr %arguments, i64 %count, ptr %keywords)
  ret ptr %results
refuse:
  ret ptr @unbound
}

define internal ptr @complete_and_call(ptr %self, ptr %arguments, i64 %count, ptr %keywords) {
entry:
  %bound = alloca ptr, i64 32
  %parameters = call ptr @item(ptr %self, i64 $shortcut.parameters)
  %wanted = call i64 @word(ptr %parameters, i64 $tuple.length)
  %by_keyword = call ptr @at(ptr %arguments, i64 %count)
  %keyword_count = call i64 @length_or_zero(ptr %keywords)
  br label %test
test:
  %at = phi i64 [0, %entry], [%next, %put]
  %unused = phi i64 [%keyword_count, %entry], [%still_unused, %put]
  %next = add i64 %at, 1
  %more = icmp slt i64 %at, %wanted
  br i1 %more, label %find, label %filled
find:
  %is_given = icmp slt i64 %at, %count
  br i1 %is_given, label %given, label %named
given:
  %argument = call ptr @pointer(ptr %arguments, i64 %at)
  br label %put
named:
  %name = call ptr @item(ptr %parameters, i64 %at)
  %keyword = call ptr @value_of_keyword(ptr %name, ptr %keywords, i64 %keyword_count, ptr %by_keyword)
  %one_fewer = sub i64 %unused, 1
  %is_omitted = icmp eq ptr %keyword, null
  br i1 %is_omitted, label %omitted, label %put
omitted:
  %default = call ptr @default_of(ptr %self, i64 %at, ptr %name)
  %is_missing = icmp eq ptr %default, null
  br i1 %is_missing, label %refuse, label %put
put:
  %value = phi ptr [%argument, %given], [%keyword, %named], [%default, %omitted]
  %still_unused = phi i64 [%unused, %given], [%one_fewer, %named], [%unused, %omitted]
  call void @Py_IncRef(ptr %value) ; another thread may replace a default during the call
  call void @set_pointer(ptr %bound, i64 %at, ptr %value)
  br label %test
filled:
  %is_sound = icmp eq i64 %unused, 0
  br i1 %is_sound, label %call, label %refuse
call:
  %results = call ptr @call_bound(ptr %self, ptr %bound, i64 %wanted)
  br label %held
refuse:
  br label %held
held:
  %outcome = phi ptr [%results, %call], [@unbound, %refuse], [%outcome, %release]
  %left = phi i64 [%at, %call], [%at, %refuse], [%last, %release]
  %holds_any = icmp sgt i64 %left, 0
  br i1 %holds_any, label %release, label %done
release:
  %last = sub i64 %left, 1
  %released = call ptr @pointer(ptr %bound, i64 %last)
  call void @Py_DecRef(ptr %released)
  br label %held
done:
  ret ptr %outcome
}

; Or null. Names in source code are interned; any other is not found, and so leaves the call to Python.
define internal ptr @value_of_keyword(ptr %name, ptr %keywords, i64 %count, ptr %values) alwaysinline {
entry:
  br label %test
test:
  %at = phi i64 [0, %entry], [%next, %compare]
  %more = icmp slt i64 %at, %count
  br i1 %more, label %compare, label %absent
compare:
  %keyword = call ptr @item(ptr %keywords, i64 %at)
  %next = add i64 %at, 1
  %is_same = icmp eq ptr %keyword, %name
  br i1 %is_same, label %found, label %test
found:
  %value = call ptr @pointer(ptr %values, i64 %at)
  ret ptr %value
absent:
  ret ptr null
}

; The present one, or null.
define internal ptr @default_of(ptr %self, i64 %position, ptr %name) alwaysinline {
entry:
  %function = call ptr @item(ptr %self, i64 $shortcut.function)
  %positional = call ptr @item(ptr %self, i64 $shortcut.positional)
  %most = call i64 @word(ptr %positional, i64 $tuple.length)
  %is_positional = icmp slt i64 %position, %most
  br i1 %is_positional, label %in_tuple, label %in_dict
in_tuple:
  %defaults = call ptr @PyFunction_GetDefaults(ptr %function)
  %default_count = call i64 @length_or_zero(ptr %defaults)
  %required = sub i64 %most, %default_count
  %among_defaults = sub i64 %position, %required
  %is_required = icmp slt i64 %among_defaults, 0
  br i1 %is_required, label %none, label %from_tuple
from_tuple:
  %default = call ptr @item(ptr %defaults, i64 %among_defaults)
  ret ptr %default
in_dict:
  %named_defaults = call ptr @PyFunction_GetKwDefaults(ptr %function)
  %has_none = icmp eq ptr %named_defaults, null
  br i1 %has_none, label %none, label %from_dict
from_dict:
  %named_default = call ptr @PyDict_GetItemWithError(ptr %named_defaults, ptr %name)
  ret ptr %named_default
none:
  ret ptr null
}

define internal i64 @length_or_zero(ptr %tuple) alwaysinline {
  %is_null = icmp eq ptr %tuple, null
  br i1 %is_null, label %zero, label %measure
measure:
  %length = call i64 @word(ptr %tuple, i64 $tuple.length)
  ret i64 %length
zero:
  ret i64 0
}
