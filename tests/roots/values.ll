; Sites of every kind, for values.c.

declare void @llvm.experimental.stackmap(i64, i32, ...)
declare i64 @llvm.experimental.patchpoint.i64(i64, i32, ptr, i32, ...)
declare void @llvm.experimental.patchpoint.void(i64, i32, ptr, i32, ...)
declare i64 @callee(i64)

; The result, two arguments, and then a value of each kind.
define i64 @every_kind(i64 %a, i64 %b, ptr %doubles, ptr %pairs) uwtable {
  %slot = alloca i64
  store volatile i64 77, ptr %slot
  %d = load volatile double, ptr %doubles
  %v = load volatile <2 x i64>, ptr %pairs
  %narrow = trunc i64 %b to i16
  %r = call anyregcc i64 (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.i64(
      i64 1, i32 16, ptr null, i32 2, i64 %a, i64 %b,
      ptr %slot, i64 -7, i64 81985529216486895, double %d, <2 x i64> %v, i16 %narrow)
  store volatile double %d, ptr %doubles
  store volatile <2 x i64> %v, ptr %pairs
  %s = load volatile i64, ptr %slot
  %t = add i64 %r, %s
  %u = add i64 %t, %a
  ret i64 %u
}

define void @wide(ptr %p) uwtable "target-features"="+avx" {
  %v = load volatile <4 x i64>, ptr %p, align 8
  call anyregcc void (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.void(
      i64 2, i32 5, ptr null, i32 0, <4 x i64> %v)
  store volatile <4 x i64> %v, ptr %p, align 8
  ret void
}

define i64 @shadowed(i64 %a, i64 %b) uwtable {
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 3, i32 5, i64 %a, i64 %b)
  %m = mul i64 %a, %b
  %r = sub i64 %m, %a
  ret i64 %r
}

; Deopt values are spilled, and the call is left to be patched in.
define i64 @spilled(i64 %a) uwtable gc "statepoint-example" {
  %r = call i64 @callee(i64 %a) #0 ["deopt"(i64 %a, i32 9)]
  ret i64 %r
}

; LLVM writes this call, to an address that is never used.
define i64 @calling(i64 %a) uwtable {
  %r = call i64 (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.i64(
      i64 5, i32 13, ptr inttoptr (i64 4886718345 to ptr), i32 1, i64 %a, i64 55)
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 6, i32 0)
  ret i64 %r
}

attributes #0 = { "statepoint-id"="4" "statepoint-num-patch-bytes"="21" }
