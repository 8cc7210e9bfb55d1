# Unit types (section 7.5.1)
cdef enum:
    UT_COMPILE = 1
    UT_TYPE = 2
    UT_PARTIAL = 3
    UT_SKELETON = 4
    UT_SPLIT_COMPILE = 5
    UT_SPLIT_TYPE = 6

# Tags (section 7.5.3)
cdef enum:
    TAG_CLASS_TYPE = 0x02
    TAG_ENUMERATION_TYPE = 0x04
    TAG_MEMBER = 0x0D
    TAG_STRUCTURE_TYPE = 0x13
    TAG_TYPEDEF = 0x16
    TAG_UNION_TYPE = 0x17
    TAG_MODULE = 0x1E
    TAG_BASE_TYPE = 0x24
    TAG_CONSTANT = 0x27
    TAG_ENUMERATOR = 0x28
    TAG_SUBPROGRAM = 0x2E
    TAG_VARIABLE = 0x34
    TAG_NAMESPACE = 0x39

# Attributes (section 7.5.4)
cdef enum:
    AT_NAME = 0x03
    AT_LOW_PC = 0x11
    AT_HIGH_PC = 0x12
    AT_LANGUAGE = 0x13
    AT_DECLARATION = 0x3C
    AT_SPECIFICATION = 0x47
    AT_RANGES = 0x55
    AT_ENUM_CLASS = 0x6D
    AT_STR_OFFSETS_BASE = 0x72
    AT_ADDR_BASE = 0x73
    AT_RNGLISTS_BASE = 0x74
    AT_GNU_ADDR_BASE = 0x2133

# Forms (section 7.5.6), and GNU's for split DWARF 4 and for dwz
cdef enum:
    FORM_ADDR = 0x01
    FORM_BLOCK2 = 0x03
    FORM_BLOCK4 = 0x04
    FORM_DATA2 = 0x05
    FORM_DATA4 = 0x06
    FORM_DATA8 = 0x07
    FORM_STRING = 0x08
    FORM_BLOCK = 0x09
    FORM_BLOCK1 = 0x0A
    FORM_DATA1 = 0x0B
    FORM_FLAG = 0x0C
    FORM_SDATA = 0x0D
    FORM_STRP = 0x0E
    FORM_UDATA = 0x0F
    FORM_REF_ADDR = 0x10
    FORM_REF1 = 0x11
    FORM_REF2 = 0x12
    FORM_REF4 = 0x13
    FORM_REF8 = 0x14
    FORM_REF_UDATA = 0x15
    FORM_INDIRECT = 0x16
    FORM_SEC_OFFSET = 0x17
    FORM_EXPRLOC = 0x18
    FORM_FLAG_PRESENT = 0x19
    FORM_STRX = 0x1A
    FORM_ADDRX = 0x1B
    FORM_REF_SUP4 = 0x1C
    FORM_STRP_SUP = 0x1D
    FORM_DATA16 = 0x1E
    FORM_LINE_STRP = 0x1F
    FORM_REF_SIG8 = 0x20
    FORM_IMPLICIT_CONST = 0x21
    FORM_LOCLISTX = 0x22
    FORM_RNGLISTX = 0x23
    FORM_REF_SUP8 = 0x24
    FORM_STRX1 = 0x25
    FORM_STRX2 = 0x26
    FORM_STRX3 = 0x27
    FORM_STRX4 = 0x28
    FORM_ADDRX1 = 0x29
    FORM_ADDRX2 = 0x2A
    FORM_ADDRX3 = 0x2B
    FORM_ADDRX4 = 0x2C
    FORM_GNU_ADDR_INDEX = 0x1F01
    FORM_GNU_STR_INDEX = 0x1F02
    FORM_GNU_REF_ALT = 0x1F20
    FORM_GNU_STRP_ALT = 0x1F21

# Languages (section 7.12). Every assembler uses the number that MIPS chose.
cdef enum:
    LANG_ASSEMBLER = 0x8001

# The attributes of an entry of a name index (section 7.19)
cdef enum:
    IDX_COMPILE_UNIT = 1
    IDX_TYPE_UNIT = 2
    IDX_DIE_OFFSET = 3
    IDX_PARENT = 4
    IDX_TYPE_HASH = 5

# Line number programs (section 7.22)
cdef enum:
    LNS_COPY = 1
    LNS_ADVANCE_PC = 2
    LNS_ADVANCE_LINE = 3
    LNS_SET_FILE = 4
    LNS_CONST_ADD_PC = 8
    LNS_FIXED_ADVANCE_PC = 9
    LNE_END_SEQUENCE = 1
    LNE_SET_ADDRESS = 2
    LNCT_PATH = 1

# Range list entries (section 7.25)
cdef enum:
    RLE_END_OF_LIST = 0
    RLE_BASE_ADDRESSX = 1
    RLE_STARTX_ENDX = 2
    RLE_STARTX_LENGTH = 3
    RLE_OFFSET_PAIR = 4
    RLE_BASE_ADDRESS = 5
    RLE_START_END = 6
    RLE_START_LENGTH = 7
