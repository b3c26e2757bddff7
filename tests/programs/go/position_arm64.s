#include "textflag.h"

TEXT ·position(SB), NOSPLIT, $0-16
	MOVD RSP, R0
	MOVD R0, sp+0(FP)
	MOVD LR, pc+8(FP)
	RET
