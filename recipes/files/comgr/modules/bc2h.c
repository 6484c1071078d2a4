/* bc2h INPUT OUTPUT NAME: writes a header that defines NAME as the bytes of INPUT and a NUL, and NAME_size. */
#include <stdio.h>

int main(int argc, char **argv) {
  if (argc != 4) return 2;
  FILE *input = fopen(argv[1], "rb");
  FILE *output = fopen(argv[2], "w");
  if (!input || !output) {
    perror(input ? argv[2] : argv[1]);
    return 1;
  }

  long size = 0;
  fprintf(output, "__attribute__((aligned(4096))) static const unsigned char %s[] = \"", argv[3]);
  for (int byte; (byte = getc(input)) != EOF; ++size) {
    if (size % 1024 == 0) fputs("\"\n\"", output);
    const char escape[] = {'\\', '0' + (byte >> 6), '0' + (byte >> 3 & 7), '0' + (byte & 7)};
    fwrite(escape, 1, sizeof escape, output);
  }
  fprintf(output, "\";\n#define %s_size %ld\n", argv[3], size);
  return ferror(input) || ferror(output) || fclose(output) != 0;
}
