// Takes the place of libpsl in a release. libcurl links it to judge the domains of cookies, which
// vaestream never turns on, and it would bring 36 MB of ICU. These answers mean that there is no
// list of public suffixes, and libcurl then refuses every cookie.
#include <stddef.h>

const void* psl_builtin(void) { return NULL; }
const void* psl_latest(const char* file) { return NULL; }
void psl_free(void* list) {}
int psl_check_version_number(int version) { return 0; }
int psl_is_public_suffix(const void* list, const char* domain) { return 1; }
int psl_is_cookie_domain_acceptable(const void* list, const char* host, const char* domain) {
  return 0;
}
