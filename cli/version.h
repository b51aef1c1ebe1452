#ifndef VAESTREAM_CLI_VERSION_H_
#define VAESTREAM_CLI_VERSION_H_

#include <string>

namespace vaestream::cli {

// One "NAME VERSION" line for the commit, and one for each library.
std::string VersionText();

// The same without cuDNN and cuBLAS, which must be loaded to be asked.
std::string OwnVersionText();

}  // namespace vaestream::cli

#endif  // VAESTREAM_CLI_VERSION_H_
