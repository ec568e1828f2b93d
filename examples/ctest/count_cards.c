// Passes if it sees as many cards as its argument says.
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv) {
  const char *cards = getenv("CUDA_VISIBLE_DEVICES");
  int count = cards && *cards;
  for (; cards && *cards; cards++) count += *cards == ',';
  printf("cards: %d\n", count);
  return argc != 2 || count != atoi(argv[1]);
}
