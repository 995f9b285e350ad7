; outer -> inner -> the action. `outer` holds an object across the call, and then reads it.
declare void @llvm.experimental.patchpoint.void(i64, i32, i8*, i32, ...)

define void @inner(void ()* %action) noinline nounwind uwtable {
  call void %action()
  call void (i64, i32, i8*, i32, ...) @llvm.experimental.patchpoint.void(i64 42, i32 16, i8* null, i32 0)
  ret void
}

define i64 @outer(i64 addrspace(1)* %object, void ()* %action) nounwind uwtable gc "statepoint-example" {
  call void @inner(void ()* %action)
  %value = load i64, i64 addrspace(1)* %object
  ret i64 %value
}
