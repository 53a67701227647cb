; NumPy's LAPACK, for matrices of f64 that are dense and stored by columns. Each function gives LAPACK's
; `info`, which is 0 on success, or -1 if the routine was not found.

@fuseir_dgesv = global ptr null
@fuseir_dgetrf = global ptr null

define i64 @fuseir_solve(i64 %order, i64 %sides, ptr %a, ptr %pivots, ptr %b) {
  %n = alloca i64
  %count = alloca i64
  %info = alloca i64
  store i64 %order, ptr %n
  store i64 %sides, ptr %count
  store i64 -1, ptr %info
  %routine = load ptr, ptr @fuseir_dgesv
  %is_missing = icmp eq ptr %routine, null
  br i1 %is_missing, label %done, label %call
call:
  call void %routine(ptr %n, ptr %count, ptr %a, ptr %n, ptr %pivots, ptr %b, ptr %n, ptr %info)
  br label %done
done:
  %status = load i64, ptr %info
  ret i64 %status
}

define i64 @fuseir_factorize(i64 %order, ptr %a, ptr %pivots) {
  %n = alloca i64
  %info = alloca i64
  store i64 %order, ptr %n
  store i64 -1, ptr %info
  %routine = load ptr, ptr @fuseir_dgetrf
  %is_missing = icmp eq ptr %routine, null
  br i1 %is_missing, label %done, label %call
call:
  call void %routine(ptr %n, ptr %n, ptr %a, ptr %n, ptr %pivots, ptr %info)
  br label %done
done:
  %status = load i64, ptr %info
  ret i64 %status
}
