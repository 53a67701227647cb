; The worker threads: starting, waking and stopping them. Thread 0 is whichever made the launch.

; A cache line for each of: the share; whether it sleeps; a mutex; a condition variable; its handle.
%Thread = type [5 x [8 x i64]]

@fuseir_thread_count = global i64 1
@own_count_key = internal global i64 0 ; a thread's own limit, if it has one
@threads = internal global [$MOST_THREADS x %Thread] zeroinitializer, align 64
@started = internal global i64 1 ; thread 0 counts
@reserved = internal global i64 0, align 64
; The latest launch: a serial number, and in the low 16 bits how many threads it wants. None means quit.
@news = internal global i64 1, align 64

define void @fuseir_prepare_threads() {
  call void @make_key(ptr @own_count_key)
  ret void
}

define i64 @fuseir_threads() {
  %own = call i64 @own_word(ptr @own_count_key)
  %shared = load atomic i64, ptr @fuseir_thread_count monotonic, align 8
  %has_own = icmp ne i64 %own, 0
  %least = call i64 @llvm.umin.i64(i64 %own, i64 %shared)
  %count = select i1 %has_own, i64 %least, i64 %shared
  ret i64 %count
}

; Limits the calling thread's launches (0 for no limit), and gives the limit that it had.
define i64 @fuseir_swap_own_limit(i64 %limit) {
  %old = call i64 @own_word(ptr @own_count_key)
  call void @set_own_word(ptr @own_count_key, i64 %limit)
  ret i64 %old
}

define internal ptr @share_of(i64 %thread) alwaysinline {
  %share = getelementptr %Thread, ptr @threads, i64 %thread, i64 0
  ret ptr %share
}

define internal i1 @reserve_workers() alwaysinline {
  %swap = cmpxchg ptr @reserved, i64 0, i64 1 acquire monotonic
  %won = extractvalue {i64, i1} %swap, 1
  ret i1 %won
}

define internal void @release_workers() alwaysinline {
  store atomic i64 0, ptr @reserved release, align 8
  ret void
}

; Gives how many threads there are to use: fewer than wanted if the system refuses more.
define internal i64 @start_workers(i64 %wanted) {
entry:
  br label %test
test:
  %index = load i64, ptr @started
  %is_enough = icmp uge i64 %index, %wanted
  br i1 %is_enough, label %enough, label %start
start:
  %sleeps = getelementptr %Thread, ptr @threads, i64 %index, i64 1
  %mutex = getelementptr %Thread, ptr @threads, i64 %index, i64 2
  %condition = getelementptr %Thread, ptr @threads, i64 %index, i64 3
  %handle = getelementptr %Thread, ptr @threads, i64 %index, i64 4
  store i64 0, ptr %sleeps
  call void @prepare_waiting(ptr %mutex, ptr %condition)
  %argument = inttoptr i64 %index to ptr
  %is_started = call i1 @start_thread(ptr %handle, ptr @worker, ptr %argument, i64 u0x800000)
  br i1 %is_started, label %count, label %refused
count:
  %next = add i64 %index, 1
  store i64 %next, ptr @started
  br label %test
enough:
  ret i64 %wanted
refused:
  ret i64 %index
}

define internal void @publish(i64 %width) alwaysinline {
  %old = load atomic i64, ptr @news monotonic, align 8
  %ceiling = or i64 %old, u0xFFFF
  %serial = add i64 %ceiling, 1
  %new = or i64 %serial, %width
  store atomic i64 %new, ptr @news seq_cst, align 8
  ret void
}

define internal void @announce(i64 %width) alwaysinline {
  call void @publish(i64 %width)
  call void @wake_followers(i64 0, i64 %width)
  ret void
}

; Each thread wakes two more, so that the caller pays for two system calls at most.
define internal void @wake_followers(i64 %self, i64 %width) {
  %double = shl i64 %self, 1
  %left = add i64 %double, 1
  %right = add i64 %double, 2
  call void @wake(i64 %left, i64 %width)
  call void @wake(i64 %right, i64 %width)
  ret void
}

define internal void @wake(i64 %index, i64 %width) {
  %is_wanted = icmp ult i64 %index, %width
  br i1 %is_wanted, label %look, label %done
look:
  %sleeps = getelementptr %Thread, ptr @threads, i64 %index, i64 1
  %flag = load atomic i64, ptr %sleeps seq_cst, align 8
  %is_asleep = icmp ne i64 %flag, 0
  br i1 %is_asleep, label %signal, label %done
signal:
  %mutex = getelementptr %Thread, ptr @threads, i64 %index, i64 2
  %condition = getelementptr %Thread, ptr @threads, i64 %index, i64 3
  call void @lock(ptr %mutex) ; once we have had it, the sleeper is waiting or has the news
  call void @unlock(ptr %mutex)
  call void @notify(ptr %condition)
  br label %done
done:
  ret void
}

define internal ptr @worker(ptr %argument) {
entry:
  %self = ptrtoint ptr %argument to i64
  %born = call i64 @now()
  br label %wait
wait:
  %seen = phi i64 [0, %entry], [%news, %read], [%news, %help]
  %idle_since = phi i64 [%born, %entry], [%idle_since, %read], [%finished, %help]
  %news = call i64 @await_news(i64 %self, i64 %seen, i64 %idle_since)
  %width = and i64 %news, u0xFFFF
  %should_quit = icmp eq i64 %width, 0
  br i1 %should_quit, label %quit, label %read
read:
  %is_wanted = icmp ult i64 %self, %width
  br i1 %is_wanted, label %help, label %wait
help:
  call void @wake_followers(i64 %self, i64 %width)
  call void @work(i64 %self, i64 %width)
  %finished = call i64 @now()
  br label %wait
quit:
  ret ptr null
}

; Spins for 20 us, offers its core to others until 300 us, and then sleeps.
define internal i64 @await_news(i64 %self, i64 %seen, i64 %idle_since) {
entry:
  br label %look
look:
  %news = load atomic i64, ptr @news acquire, align 8
  %is_new = icmp ne i64 %news, %seen
  br i1 %is_new, label %done, label %spin
done:
  ret i64 %news
spin:
  call void $PAUSE
  %now = call i64 @now()
  %idle = sub i64 %now, %idle_since
  %is_brief = icmp slt i64 %idle, 20000
  br i1 %is_brief, label %look, label %yield
yield:
  call void @yield_core()
  %is_long = icmp sgt i64 %idle, 300000
  br i1 %is_long, label %lie_down, label %look
lie_down:
  %sleeps = getelementptr %Thread, ptr @threads, i64 %self, i64 1
  %mutex = getelementptr %Thread, ptr @threads, i64 %self, i64 2
  %condition = getelementptr %Thread, ptr @threads, i64 %self, i64 3
  call void @lock(ptr %mutex)
  store atomic i64 1, ptr %sleeps seq_cst, align 8
  br label %last_look
last_look:
  %latest = load atomic i64, ptr @news seq_cst, align 8
  %has_changed = icmp ne i64 %latest, %seen
  br i1 %has_changed, label %get_up, label %sleep
sleep:
  call void @wait(ptr %condition, ptr %mutex)
  br label %last_look
get_up:
  store atomic i64 0, ptr %sleeps monotonic, align 8
  call void @unlock(ptr %mutex)
  ret i64 %latest
}

; Ends the workers, unless a launch has them. The next launch starts new ones.
define void @fuseir_stop_workers() {
  %is_ours = call i1 @reserve_workers()
  br i1 %is_ours, label %dismiss, label %done
dismiss:
  %count = load i64, ptr @started
  call void @publish(i64 0)
  br label %test
test:
  %index = phi i64 [1, %dismiss], [%next, %join]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %join, label %reset
join:
  call void @wake(i64 %index, i64 %count)
  %place = getelementptr %Thread, ptr @threads, i64 %index, i64 4
  %handle = load i64, ptr %place
  call void @join_thread(i64 %handle)
  %next = add i64 %index, 1
  br label %test
reset:
  call void @fuseir_forget_workers()
  br label %done
done:
  ret void
}

; For when no worker exists, as in a forked child. There the shares may hold another thread's launch.
define void @fuseir_forget_workers() {
  %end = getelementptr %Thread, ptr null, i64 $MOST_THREADS
  %bytes = ptrtoint ptr %end to i64
  call ptr @memset(ptr @threads, i32 0, i64 %bytes)
  store i64 1, ptr @started
  call void @publish(i64 1)
  call void @release_workers()
  ret void
}
