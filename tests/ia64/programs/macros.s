// The numbers are those of machine.py.
EXIT = 1; SIGNAL = 2; SIGNAL_ON_OTHER_STACKS = 3; INTERRUPT = 4; RESUME = 5; BLOCK = 6
SYSTEM_CALL = 7

	.macro function name
	.text
	.align 32
	.global \name
	.proc \name
\name:
	.endm

// A call returns to the next bundle, so nothing may follow it in its own.
	.macro call callee, link=b0, if=p0
	{ .mib
	nop.m 0
	nop.i 0
(\if)	br.call.sptk \link = \callee
	}
	.endm

// The usual beginning and end, with rp in loc0 and ar.pfs in loc1.
	.macro enter name, locals=2
	function \name
	.prologue 12, r33
	.save ar.pfs, r34
	alloc r34 = ar.pfs, 1, \locals, 1, 0
	.save rp, r33
	mov r33 = b0
	.body
	.endm

	.macro leave name
	mov ar.pfs = r34
	mov b0 = r33
	br.ret.sptk b0
	.endp \name
	.endm

// A function that only calls another.
	.macro link name, callee, locals=2
	enter \name, \locals
	call \callee
	leave \name
	.endm

	.macro store source, offset
	adds r16 = \offset, sp
	st8 [r16] = \source
	.endm

	.macro fetch to, offset
	adds r16 = \offset, sp
	ld8 \to = [r16]
	.endm

// Where handlers return to, with a struct pt_regs above the SP.
	.macro kernel_exit name
	function \name
	.prologue
	.unwabi 3, 'i'
	.fframe 416
	.spillsp rp, 88
	.spillsp ar.pfs, 96
	.spillsp ar.unat, 104
	.spillsp ar.fpsr, 192
	.spillsp pr, 144
	.body
	.endm
