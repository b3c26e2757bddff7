#include "textflag.h"

TEXT ·position(SB), NOSPLIT, $0-16
	LEAQ 8(SP), AX
	MOVQ AX, sp+0(FP)
	MOVQ 0(SP), AX
	MOVQ AX, pc+8(FP)
	RET
