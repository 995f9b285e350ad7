// Just enough of a kernel to block in a module. test_kernel.py fills in what lies outside it.
	.include "macros.s"

	.text
	.global _stext, _start
_stext:
vectors:
	nop 0
	nop 0

	function _start
	.prologue
	.save rp, r0
	.body
	call idle
	break SYSTEM_CALL
	.endp _start

	enter idle
	break INTERRUPT
	leave idle

	link handle_interrupt, panic
	function panic
	break EXIT
	.endp panic

	function system_call
	break SYSTEM_CALL
	.endp system_call

	kernel_exit leave_kernel
	break RESUME
	.endp leave_kernel

	kernel_exit ia64_ret_from_clone
	call handle_system_call
	mov r8 = 0
	.endp ia64_ret_from_clone

// The test sets r6 to a function of the module.
// It is all prologue, like Linux's call_payload.
	function handle_system_call
	.prologue 12, r33
	alloc r34 = ar.pfs, 1, 50, 1, 0
	mov r33 = b0
	mov b6 = r6
	call b6
	leave handle_system_call

	link schedule, ia64_switch_to, 20

	function ia64_switch_to
	.prologue
	.fframe 528
	adds sp = -528, sp
	.body
	break BLOCK
	.endp ia64_switch_to
	.global _etext
_etext:

	.data
	.align PAGE_SIZE
	.global empty_zero_page, swapper_pg_dir
empty_zero_page:
	.skip PAGE_SIZE
swapper_pg_dir:
	.skip PAGE_SIZE

init_uts_ns:
	.asciz "Linux"
	.org init_uts_ns + 2 * 65
	.asciz "6.1.0-toy"
	.org init_uts_ns + 6 * 65
	.align 16

init_task:
	.skip 64
modules:
	.skip 16
// It is the only variable that each CPU has its own of.
	.align 4096
__per_cpu_load:
	data8 init_task, init_task
	.section .percpu, "aw", @nobits
runqueues:
	.skip 16
	.data

// A lock, the head of the list, and the image's entry, which begins with the link to the next.
unw:
	data8 0, image_table, 0
image_table:
	data8 0, 0, 0, _stext, _stext, _etext, __start_unwind, 0

__start_BTF:
	.incbin "btf"
__stop_BTF:
	.align 16
