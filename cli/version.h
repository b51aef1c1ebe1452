#ifndef VAESTREAM_CLI_VERSION_H_
#define VAESTREAM_CLI_VERSION_H_

#include <string>

namespace vaestream::cli {

// One "NAME VERSION" line for the commit, and one for each library.
std::string VersionText();

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_VERSION_H_
