#ifndef VAESTREAM_SERVER_MODEL_NAME_H_
#define VAESTREAM_SERVER_MODEL_NAME_H_

#include <string>

namespace vaestream {

// The name under which the model at `source` is served unless it is given one: that of its file,
// folder or repository, without an extension, an owner or a revision. A name that any diffusers
// model has, such as "vae", gives way to the one above it.
std::string DefaultModelName(const std::string& source);

}  // namespace vaestream

#endif  // VAESTREAM_SERVER_MODEL_NAME_H_
