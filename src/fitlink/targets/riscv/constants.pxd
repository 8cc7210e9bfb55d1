# RISC-V's relocation types, as its psABI numbers them.
cdef enum:
    NONE = 0
    ABS32 = 1
    ABS64 = 2
    BRANCH = 16
    JAL = 17
    CALL = 18
    CALL_PLT = 19
    GOT_HI20 = 20
    TLS_GOT_HI20 = 21
    TLS_GD_HI20 = 22
    PCREL_HI20 = 23
    PCREL_LO12_I = 24
    PCREL_LO12_S = 25
    HI20 = 26
    LO12_I = 27
    LO12_S = 28
    TPREL_HI20 = 29
    TPREL_LO12_I = 30
    TPREL_LO12_S = 31
    TPREL_ADD = 32
    ADD8 = 33
    ADD64 = 36
    SUB8 = 37
    SUB64 = 40
    ALIGN = 43
    RVC_BRANCH = 44
    RVC_JUMP = 45
    RELAX = 51
    SUB6 = 52
    SET6 = 53
    SET8 = 54
    SET32 = 56
    SET_ULEB128 = 60
    SUB_ULEB128 = 61
    TLSDESC_HI20 = 62
    TLSDESC_LOAD_LO12 = 63
    TLSDESC_ADD_LO12 = 64
    TLSDESC_CALL = 65

# What relaxation leaves behind. No assembler emits these; the numbers are GNU ld's.
cdef enum:
    RVC_LUI = 46
    GPREL_I = 47            # from x0 if that reaches, and otherwise from gp
    GPREL_S = 48
    TPREL_I = 49
    TPREL_S = 50

# The linker's own
cdef enum:
    SLOT_HI20 = 66          # these three are for the PLT
    SLOT_LO12 = 67
    PLACE_LO12 = 68
    DESCRIPTOR_TO_IE = 69
    DESCRIPTOR_TO_LE = 70
    ULEB128_1 = 71          # one for each length of field, to name its range
    ULEB128_9 = 79

# Registers
cdef enum:
    ZERO = 0
    RA = 1
    SP = 2
    GP = 3
    TP = 4

# Opcodes, and whole instructions
cdef enum:
    OPCODE_MASK = 0x7F
    LOAD = 0x03
    AUIPC = 0x17
    LUI = 0x37
    JALR = 0x67
    JUMP_AND_LINK = 0x6F
    NOP = 0x13
    C_NOP = 0x0001
    C_JAL = 0x2001
    C_LUI = 0x6001
    C_J = 0xA001
