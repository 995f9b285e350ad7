// Every record that gas can write. It is never run.
	.include "macros.s"

	.macro each directive, operand, registers:vararg
	.irp register, \registers
	\directive \register, \operand
	nop 0
	.endr
	.endm

	.macro saved_by directive, operand
	function by\@
	.prologue
	each \directive, \operand, rp, ar.pfs, pr, ar.unat, ar.lc, ar.fpsr, ar.bsp, ar.bspstore, ar.rnat, @priunat
	.body
	nop 0
	.endp by\@
	.endm
	saved_by .save, r100
	saved_by .savesp, 1024
	saved_by .savepsp, 48

	.macro alone first, second
	function alone\@
	.prologue
	\first
	nop 0
	\second
	nop 0
	.body
	nop 0
	.endp alone\@
	.endm
	alone ".fframe 100000", ".altrp b7"
	alone ".vframe r127", ".spill 64"
	alone ".vframesp 32", ".unwabi 3, 's'"
	alone ".unwabi @svr4, 's'", ".unwabi 3, 'i'"
	alone ".save.g 2", ".save.g 8"
	alone ".save.f 1", ".save.f 8"
	alone ".save.b 1", ".save.b 16"
	alone ".save.gf 4, 0", ".save.gf 0, 0x80000"
	alone ".save.g 4, r90", ".save.b 8, r91"

	.irp mask, 1, 2, 4, 8, 10, 15
	function header\mask
	.prologue \mask, r40
	nop 0
	.endp header\mask
	.endr

	function _start
	.personality _start
	.prologue
	.rept 40
	nop 0
	.endr
	.irp register, r4, r7, f2, f31, b1, b5, pr, psp, @priunat, rp, ar.bsp, ar.bspstore, ar.rnat, ar.unat, ar.fpsr, ar.pfs, ar.lc
	.spillsp.p p63, \register, 4000
	.spillpsp.p p1, \register, 8
	.spillreg.p p9, \register, r31
	.restorereg.p p2, \register
	.spillpsp \register, 24
	.spillsp \register, 16
	.spillreg \register, f9
	.spillreg \register, b6
	.restorereg \register
	nop 0
	.endr
	.body
	.label_state 1
	.label_state 300
	.restore sp
	.rept 200
	nop 0
	.endr
	.body
	.copy_state 1
	.spillreg r5, r2
	nop 0
	.body
	.copy_state 300
	.rept 34
	.prologue
	nop 0
	.body
	.endr
	.restore sp, 33
	nop 0
	.handlerdata
	data8 7
	.endp _start
