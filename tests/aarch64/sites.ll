; Sites of every kind, for sites_aarch64.c.

declare void @llvm.experimental.stackmap(i64, i32, ...)
declare i64 @llvm.experimental.patchpoint.i64(i64, i32, ptr, i32, ...)
declare i64 @callee(i64)

; The result, an argument, a slot, a double and a vector.
define i64 @every_kind(i64 %a, ptr %doubles, ptr %pairs) uwtable {
  %slot = alloca i64
  store volatile i64 77, ptr %slot
  %d = load volatile double, ptr %doubles
  %v = load volatile <2 x i64>, ptr %pairs
  %r = call anyregcc i64 (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.i64(
      i64 1, i32 4, ptr null, i32 1, i64 %a, ptr %slot, double %d, <2 x i64> %v)
  store volatile double %d, ptr %doubles
  store volatile <2 x i64> %v, ptr %pairs
  %s = load volatile i64, ptr %slot
  %t = add i64 %r, %s
  %u = add i64 %t, %a
  ret i64 %u
}

define i64 @shadowed(i64 %a, i64 %b) uwtable {
  call void (i64, i32, ...) @llvm.experimental.stackmap(i64 3, i32 4, i64 %a, i64 %b)
  %m = mul i64 %a, %b
  %r = sub i64 %m, %a
  ret i64 %r
}

define i64 @spilled(i64 %a) uwtable gc "statepoint-example" {
  %r = call i64 @callee(i64 %a) #0 ["deopt"(i64 %a)]
  ret i64 %r
}

; LLVM writes this call, to an address that is never used.
define i64 @calling(i64 %a) uwtable {
  %r = call i64 (i64, i32, ptr, i32, ...) @llvm.experimental.patchpoint.i64(
      i64 5, i32 20, ptr inttoptr (i64 4886718344 to ptr), i32 1, i64 %a, i64 55)
  ret i64 %r
}

attributes #0 = { "statepoint-id"="4" "statepoint-num-patch-bytes"="12" }
