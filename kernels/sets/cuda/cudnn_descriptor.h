#ifndef VAESTREAM_KERNELS_SETS_CUDA_CUDNN_DESCRIPTOR_H_
#define VAESTREAM_KERNELS_SETS_CUDA_CUDNN_DESCRIPTOR_H_

#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "kernels/sets/cuda/libraries.h"

namespace vaestream::cuda {

// A descriptor of cuDNN's graph API. It keeps the first failure, its own or that of a descriptor
// set on it, so a whole graph needs one check. It also keeps those descriptors alive.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t raw = nullptr;
    status_ = Api().create_descriptor(type, &raw);
    if (ok()) raw_.reset(raw, Api().destroy_descriptor);
  }

  template <typename T>
  Descriptor& SetArray(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                       const T& values) {
    if (ok())
      status_ = Api().set_attribute(get(), name, type, std::ssize(values), std::data(values));
    return *this;
  }

  template <typename T>
  Descriptor& Set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, T value) {
    return SetArray(name, type, std::span(&value, 1));
  }

  Descriptor& Set(cudnnBackendAttributeName_t name, const Descriptor& child) {
    if (ok()) status_ = child.status_;
    children_.push_back(std::make_shared<Descriptor>(child));
    return Set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, child.get());
  }

  Descriptor& Finalize() {
    if (ok()) status_ = Api().finalize(get());
    return *this;
  }

  // Fills the front of `values`, and returns how many there are.
  template <typename T>
  size_t Get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
             std::span<T> values) {
    int64_t count = 0;
    if (ok())
      status_ = Api().get_attribute(get(), name, type, values.size(), &count, values.data());
    return ok() ? std::min<size_t>(count, values.size()) : 0;
  }

  cudnnBackendDescriptor_t get() const { return raw_.get(); }
  bool ok() const { return status_ == CUDNN_STATUS_SUCCESS; }
  cudnnStatus_t status() const { return status_; }

 private:
  std::vector<std::shared_ptr<Descriptor>> children_;
  std::shared_ptr<void> raw_;
  cudnnStatus_t status_;
};

}  // namespace vaestream::cuda

#endif  // VAESTREAM_KERNELS_SETS_CUDA_CUDNN_DESCRIPTOR_H_
