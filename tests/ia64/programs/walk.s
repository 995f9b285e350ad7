// Each function saves registers in another way, and then overwrites them.
	.include "macros.s"

	function _start
	.prologue
	.save rp, r0
	.body
	alloc r2 = ar.pfs, 0, 75, 1, 0
	call spill_area
	call variable_frame
	call in_registers
	mov out0 = 0
	call two_exits
	mov out0 = 1
	call two_exits
	mov out0 = 0
	call predicated
	mov out0 = 1
	call predicated
	call nested
	call other_link, link=b6
	call tail_call
	mov out0 = 4
	call recursive
	call disturbed
	break EXIT
	.endp _start

	function no_entry
	alloc r2 = ar.pfs, 0, 3, 0, 0
	mov r33 = 1
	br.ret.sptk b0
	.endp no_entry

	function spill_area
	.prologue 12, r32
	.save ar.pfs, r33
	alloc r33 = ar.pfs, 0, 2, 0, 0
	.fframe 64
	.spill 0
	adds sp = -64, sp
	.save rp, r32
	mov r32 = b0
	adds r16 = 24, sp
	.save.g 8		// out of order, as gcc may
	st8 [r16] = r7
	mov r7 = 2
	adds r16 = 16, sp
	.save.g 1
	st8 [r16] = r4
	mov r4 = 1
	mov r17 = b2
	adds r16 = 32, sp
	.save.b 2
	st8 [r16] = r17
	mov b2 = r0
	mov r17 = b5
	adds r16 = 40, sp
	.save.b 16
	st8 [r16] = r17
	adds r16 = 48, sp
	.save.f 1
	stf.spill [r16] = f2
	.body
	mov b5 = r0
	call no_entry
	fetch r4, 16
	fetch r7, 24
	fetch r17, 32
	mov b2 = r17
	fetch r17, 40
	mov b5 = r17
	mov ar.pfs = r33
	mov b0 = r32
	.restore sp
	adds sp = 64, sp
	nop 0
	br.ret.sptk b0
	.endp spill_area

	function variable_frame
	.prologue
	alloc r18 = ar.pfs, 0, 1, 0, 0
	.vframe r32
	mov r32 = sp
	adds sp = -64, sp
	adds r16 = -8, r32
	.savepsp ar.pfs, 8
	st8 [r16] = r18
	mov r17 = b0
	adds r16 = -16, r32
	.savepsp rp, 16
	st8 [r16] = r17
	.body
	adds sp = -32, sp
	call no_entry
	fetch r17, 80
	mov b0 = r17
	fetch r17, 88
	mov ar.pfs = r17
	.restore sp
	mov sp = r32
	nop 0
	br.ret.sptk b0
	.endp variable_frame

	function in_registers
	.prologue
	.save ar.pfs, r32
	alloc r32 = ar.pfs, 0, 9, 0, 0
	.save rp, r33
	mov r33 = b0
	.save pr, r34
	mov r34 = pr
	cmp.eq p2, p20 = r0, r0
	.save ar.lc, r35
	mov r35 = ar.lc
	mov ar.lc = 7
	.save ar.unat, r36
	mov r36 = ar.unat
	mov ar.unat = r0
	.save ar.fpsr, r37
	mov r37 = ar.fpsr
	mov ar.fpsr = r0
	.save.g 2, r38
	mov r38 = r5
	mov r5 = 3
	.save.b 1, r39
	mov r39 = b1
	mov b1 = r0
	.body
	call in_scratch
	mov b1 = r39
	mov r5 = r38
	mov ar.fpsr = r37
	mov ar.unat = r36
	mov ar.lc = r35
	mov pr = r34, -1
	mov b0 = r33
	mov ar.pfs = r32
	br.ret.sptk b0
	.endp in_registers

	.macro scratch_leaf name, first, second
	function \name
	.prologue
	.vframe r2
	mov r2 = sp
	adds sp = -48, sp
	.save rp, r14
	mov r14 = b0
	mov b0 = r0
	.save ar.lc, r31
	mov r31 = ar.lc
	.body
	mov ar.lc = 9
	\first
	\second
	mov ar.lc = r31
	mov b0 = r14
	.restore sp
	mov sp = r2
	br.ret.sptk b0
	.endp \name
	.endm
	scratch_leaf in_scratch, "nop 0", "nop 0"
	scratch_leaf disturbed_leaf, "break SIGNAL", "break INTERRUPT"

	function two_exits
	.prologue 13, r33
	.save ar.pfs, r34
	alloc r34 = ar.pfs, 1, 3, 0, 0
	.save rp, r33
	mov r33 = b0
	.save pr, r35
	mov r35 = pr
	.fframe 32
	adds sp = -32, sp
	.body
	cmp.eq p6, p0 = 0, r32
(p6)	br.cond.sptk 1f
	mov pr = r35, -1
	.label_state 40
	.restore sp
	adds sp = 32, sp
	br.ret.sptk b0
1:	.body
	.copy_state 40
	call no_entry
	mov pr = r35, -1
	mov ar.pfs = r34
	mov b0 = r33
	.restore sp
	adds sp = 32, sp
	br.ret.sptk b0
	.endp two_exits

	function predicated
	.prologue 13, r33
	.save ar.pfs, r34
	alloc r34 = ar.pfs, 1, 4, 0, 0
	.save rp, r33
	mov r33 = b0
	.save pr, r35
	mov r35 = pr
	.body
	cmp.eq p1, p2 = 0, r32
	.spillreg.p p1, r6, r36
(p1)	mov r36 = r6
(p1)	mov r6 = 5
	.spillreg.p p2, r7, r36
(p2)	mov r36 = r7
(p2)	mov r7 = 6
	call in_registers
	.restorereg.p p1, r6
(p1)	mov r6 = r36
	.restorereg r7
(p2)	mov r7 = r36
	mov r36 = 0
	mov pr = r35, -1
	leave predicated

// The inner epilogue gives up only what the inner prologue took.
	function nested
	.prologue 12, r33
	.save ar.pfs, r34
	alloc r34 = ar.pfs, 1, 2, 0, 0
	.save rp, r33
	mov r33 = b0
	.fframe 32
	adds sp = -32, sp
	.body
	call no_entry
	.prologue
	nop 0
	.fframe 80
	adds sp = -48, sp
	adds r16 = 24, sp
	.spillsp r5, 24
	st8 [r16] = r5
	.body
	mov r5 = 8
	call no_entry
	fetch r5, 24
	.restore sp, 0
	adds sp = 48, sp
	nop 0
	.body
	call no_entry
	.restore sp
	adds sp = 32, sp
	leave nested

	function other_link
	.prologue
	.altrp b6
	.body
	mov b0 = r0
	.spillreg r4, b7
	mov b7 = r4
	mov r4 = 9
	mov r4 = b7
	br.ret.sptk b6
	.endp other_link

// As gcc does it: the frame shrinks, and no record says so.
	enter tail_call
	call no_entry
	mov ar.pfs = r34
	mov b0 = r33
	;;
	alloc r2 = ar.pfs, 0, 0, 1, 0
	nop 0
	br.sptk no_entry
	.endp tail_call

// It keeps the SP as it is, and crosses NaT words.
	function recursive
	.prologue
	.save ar.pfs, r70
	alloc r70 = ar.pfs, 1, 40, 1, 0
	.save rp, r50
	mov r50 = b0
	.save pr, r71
	mov r71 = pr
	.body
	cmp.eq p0, p6 = 0, r32
	adds out0 = -1, r32
	call recursive, if=p6
	mov pr = r71, -1
	mov ar.pfs = r70
	mov b0 = r50
	br.ret.sptk b0
	.endp recursive

	link disturbed, disturbed_deeper, 30
	enter disturbed_deeper, 20
	break SIGNAL_ON_OTHER_STACKS
	call disturbed_leaf
	leave disturbed_deeper

// The struct sigcontext lies right above the scratch area.
	function trampoline
	.prologue
	.unwabi 3, 's'
	.savesp ar.unat, 112
	.savesp ar.fpsr, 120
	.savesp pr, 144
	.savesp rp, 56
	.savesp ar.pfs, 64
	.savesp ar.bsp, 88
	.vframesp 312
	.body
	alloc r2 = ar.pfs, 0, 0, 3, 0
	call handler
	break RESUME
	.endp trampoline

	link handler, no_entry
	link handle_interrupt, no_entry

	kernel_exit leave_kernel
	break RESUME
	.endp leave_kernel
