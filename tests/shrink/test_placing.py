"""Where shared code may be put."""

from shrink.test_code import SAVES_LINK, Program, functions, main


def test_no_helper_comes_between_a_short_branch_and_its_target():
    branch = functions(".reloc ., R_ARM_THM_JUMP11, far; .inst.n 0xE7FE", "d")
    far = '.section .text.far, "ax"; .space 2040; .globl far; .thumb_func; far: bx lr'
    assert Program(main("abcd") + functions(SAVES_LINK) + branch + far).helpers
