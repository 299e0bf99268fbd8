/* loads NAME...: dlopen each name, and print the name, the real file and its CUDA level. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_LAZY);
		struct link_map *map;
		int level = 0;

		if (!library || dlinfo(library, RTLD_DI_LINKMAP, &map) != 0) {
			printf("%s\t\t0\n", argv[i]);
			continue;
		}

		int (*get_version)(int *) = (int (*)(int *))dlsym(library, "cuDriverGetVersion");

		if (get_version)
			get_version(&level);
		printf("%s\t%s\t%d\n", argv[i], realpath(map->l_name, NULL), level);
	}
	return 0;
}
