# Arm's relocation types, as AAELF32 numbers them. Those for Thumb instructions begin with THM.
cdef enum:
    PC24 = 1
    ABS32 = 2
    REL32 = 3
    LDR_PC_G0 = 4
    ABS16 = 5
    ABS12 = 6
    THM_ABS5 = 7
    ABS8 = 8
    SBREL32 = 9
    THM_CALL = 10
    THM_PC8 = 11
    PLT32 = 27
    CALL = 28
    JUMP24 = 29
    THM_JUMP24 = 30
    BASE_ABS = 31
    TARGET1 = 38
    V4BX = 40
    TARGET2 = 41
    PREL31 = 42
    MOVW_ABS = 43
    MOVT_ABS = 44
    MOVW_PREL = 45
    MOVT_PREL = 46
    THM_MOVW_ABS = 47
    THM_MOVT_ABS = 48
    THM_MOVW_PREL = 49
    THM_MOVT_PREL = 50
    THM_JUMP19 = 51
    THM_JUMP6 = 52
    THM_ALU_PREL = 53
    THM_PC12 = 54
    ABS32_NOI = 55
    REL32_NOI = 56
    ALU_PC_G0_NC = 57
    LDR_PC_G1 = 62
    ALU_SB_G0_NC = 70
    LDR_SB_G0 = 75
    LDRS_SB_G0 = 78
    LDC_SB_G0 = 81
    LDC_SB_G2 = 83
    MOVW_BREL_NC = 84
    THM_MOVW_BREL_NC = 87
    THM_MOVW_BREL = 89
    TLS_GOTDESC = 90
    TLS_CALL = 91
    TLS_DESCSEQ = 92
    THM_TLS_CALL = 93
    GOT_ABS = 95
    GOT_PREL = 96
    GOT_BREL12 = 97
    GOTOFF12 = 98
    TLS_LDO12 = 109
    TLS_IE12GP = 111
    THM_TLS_DESCSEQ16 = 129
    THM_ALU_ABS_G0 = 132
    THM_ALU_ABS_G3 = 135
    THM_BF16 = 136

# The linker's own types.
cdef enum:
    FIRST_OWN = 192
    SLOT_G0 = 192           # the four parts of the distance from an A32 PLT entry to its slot
    THM_SLOT_LOW = 196      # and the two from a Thumb one
    THM_SLOT_HIGH = 197
    DESC_TO_IE = 198        # the constant of a descriptor's sequence, in an executable
    DESC_TO_LE = 199
    DESC_CODE = 200         # and its instructions
    # Added to a type for its twin in a veneer, which leads to the PLT entry if there is one.
    TO_CALLEE = 256
    TO_THUMB = 512          # This twin also sets bit 0, even if the symbol is not a function.
    TYPE_COUNT = 768

# What can be wrong with a relocation, beside the problems that any processor has.
cdef enum:
    WRONG_STATE = 64
    NO_VENEER = 65
    LEFT_OVER = 66
