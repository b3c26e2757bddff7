#include "textflag.h"

TEXT ·position(SB), NOSPLIT, $0-8
	MOVW R29, sp+0(FP)
	MOVW R31, pc+4(FP)
	RET
