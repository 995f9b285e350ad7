; Frames of every shape, for roots.c. Each takes two objects and 8, calls further in, and adds to
; that result what it then finds in the objects.

declare i64 @descend()
declare i64 @descend_unrecorded() "gc-leaf-function"
declare void @escape(ptr) "gc-leaf-function"

define internal i64 @add(i64 %sum, ptr addrspace(1) %p) noinline uwtable "gc-leaf-function" {
  %v = load i64, ptr addrspace(1) %p
  %r = add i64 %sum, %v
  ret i64 %r
}

; a[0] + a[1] + a[3] + b[2]; the last is reached from a pointer outside its object.
define i64 @interior(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  %a1 = getelementptr i8, ptr addrspace(1) %a, i64 %n
  %a3 = getelementptr [3 x i8], ptr addrspace(1) %a, i64 %n
  %outside = getelementptr i64, ptr addrspace(1) %b, i64 -1000
  %r = call i64 @descend()
  %b2 = getelementptr i64, ptr addrspace(1) %outside, i64 1002
  %s = call i64 @add(i64 %r, ptr addrspace(1) %a)
  %t = call i64 @add(i64 %s, ptr addrspace(1) %a1)
  %u = call i64 @add(i64 %t, ptr addrspace(1) %a3)
  %v = call i64 @add(i64 %u, ptr addrspace(1) %b2)
  ret i64 %v
}

; a[0] + b[0]
define i64 @dynamic(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  %room = alloca i64, i64 %n
  call void @escape(ptr %room)
  %r = call i64 @descend() ["deopt"(i64 1234, i64 %n)]
  %s = call i64 @add(i64 %r, ptr addrspace(1) %a)
  %t = call i64 @add(i64 %s, ptr addrspace(1) %b)
  ret i64 %t
}

; a[0] + b[0]
define i64 @realigned(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  %aligned = alloca i64, align 128
  %room = alloca i64, i64 %n
  call void @escape(ptr %aligned)
  call void @escape(ptr %room)
  %r = call i64 @descend()
  %s = call i64 @add(i64 %r, ptr addrspace(1) %a)
  %t = call i64 @add(i64 %s, ptr addrspace(1) %b)
  ret i64 %t
}

define internal i64 @takes_many(i64 %0, i64 %1, i64 %2, i64 %3, i64 %4, i64 %5, i64 %6, i64 %7,
                                ptr addrspace(1) %p) #0 gc "statepoint-example" {
  %r = call i64 @descend()
  %s = call i64 @add(i64 %r, ptr addrspace(1) %p)
  ret i64 %s
}

; a[0] + 2 * b[0]
define i64 @pushing(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  %r = call i64 @takes_many(i64 1, i64 2, i64 3, i64 4, i64 5, i64 6, i64 7, i64 %n,
                            ptr addrspace(1) %b)
  %s = call i64 @add(i64 %r, ptr addrspace(1) %a)
  %t = call i64 @add(i64 %s, ptr addrspace(1) %b)
  ret i64 %t
}

; a[1] + b[2]
define i64 @vectors(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  %half = insertelement <2 x ptr addrspace(1)> zeroinitializer, ptr addrspace(1) %a, i32 0
  %both = insertelement <2 x ptr addrspace(1)> %half, ptr addrspace(1) %b, i32 1
  %fields = getelementptr i64, <2 x ptr addrspace(1)> %both, <2 x i64> <i64 1, i64 2>
  %r = call i64 @descend()
  %x = extractelement <2 x ptr addrspace(1)> %fields, i32 0
  %y = extractelement <2 x ptr addrspace(1)> %fields, i32 1
  %s = call i64 @add(i64 %r, ptr addrspace(1) %x)
  %t = call i64 @add(i64 %s, ptr addrspace(1) %y)
  ret i64 %t
}

declare token @llvm.experimental.gc.statepoint.p0(i64, i32, ptr, i32, i32, ...)
declare i64 @llvm.experimental.gc.result.i64(token)
declare ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token, i32, i32)

; a[0] + b[0] + 5: with a null, a constant and a variable that is null, and b kept in an alloca.
define i64 @oddities(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  %box = alloca ptr addrspace(1)
  store volatile ptr addrspace(1) %b, ptr %box
  %never = icmp eq i64 %n, 0
  %none = select i1 %never, ptr addrspace(1) %a, ptr addrspace(1) null
  %k = call token (i64, i32, ptr, i32, i32, ...) @llvm.experimental.gc.statepoint.p0(
      i64 9, i32 0, ptr elementtype(i64 ()) @descend, i32 0, i32 0, i32 0, i32 0)
      ["gc-live"(ptr addrspace(1) %a, ptr addrspace(1) null,
                 ptr addrspace(1) inttoptr (i64 5 to ptr addrspace(1)), ptr addrspace(1) %none,
                 ptr %box)]
  %r = call i64 @llvm.experimental.gc.result.i64(token %k)
  %a.1 = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %k, i32 0, i32 0)
  %null = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %k, i32 1, i32 1)
  %five = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %k, i32 2, i32 2)
  %none.1 = call ptr addrspace(1) @llvm.experimental.gc.relocate.p1(token %k, i32 3, i32 3)
  %b.1 = load volatile ptr addrspace(1), ptr %box
  %x = ptrtoint ptr addrspace(1) %null to i64
  %y = ptrtoint ptr addrspace(1) %five to i64
  %z = ptrtoint ptr addrspace(1) %none.1 to i64
  %xy = add i64 %x, %y
  %xyz = add i64 %xy, %z
  %q = add i64 %r, %xyz
  %s = call i64 @add(i64 %q, ptr addrspace(1) %a.1)
  %t = call i64 @add(i64 %s, ptr addrspace(1) %b.1)
  ret i64 %t
}

; Its second call has no record.
define i64 @careless(ptr addrspace(1) %a, ptr addrspace(1) %b, i64 %n) #0 gc "statepoint-example" {
  call void @escape_recorded()
  %r = call i64 @descend_unrecorded()
  %s = add i64 %r, %n
  ret i64 %s
}

declare void @escape_recorded()

attributes #0 = { noinline uwtable }
