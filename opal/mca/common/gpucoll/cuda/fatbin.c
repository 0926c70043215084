/* Embeds the kernels. The build names the file. */
__asm__(".pushsection .rodata\n"
        ".balign 64\n"
        ".globl gpucoll_fatbin\n"
        ".hidden gpucoll_fatbin\n"
        "gpucoll_fatbin:\n"
        ".incbin \"" GPUCOLL_FATBIN "\"\n"
        ".popsection\n");
