#pragma once

/* Writes "gpu MINOR BRAND MAJOR.MINOR NAME" for each GPU in reach, or "error TEXT". */
void list_gpus(const char *library, int reply);
