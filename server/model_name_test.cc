#include "server/model_name.h"

#include <filesystem>

#include "gtest/gtest.h"

namespace vaestream {
namespace {

TEST(ModelNameTest, NamesTheFileFolderOrRepository) {
  for (const auto& [source, name] : {
           std::pair("synthetic:wan2.1", "synthetic:wan2.1"),
           {"/models/Wan2.1_VAE.pth", "Wan2.1_VAE"},
           {"/models/Wan2.1-T2V-1.3B-Diffusers", "Wan2.1-T2V-1.3B-Diffusers"},
           {"/models/wan2.2/vae/", "wan2.2"},
           {"/models/wan/vae/diffusion_pytorch_model.fp16.safetensors", "wan"},
           {"/vae", "vae"},
           {"org/name", "name"},
           {"org/name@rev:vae", "name"},
           {"hf:org/name.io@refs/pr/1", "name.io"},
           {"org/vae", "vae"},
           {"org/name:tuned/vae/diffusion_pytorch_model.bin", "tuned"},
           {"org/name:split_files/vae/wan2.2_vae.safetensors", "wan2.2_vae"},
       }) {
    EXPECT_EQ(DefaultModelName(source), name) << source;
  }
}

TEST(ModelNameTest, ALocalFolderIsNeitherARepositoryNorAFile) {
  std::filesystem::current_path(testing::TempDir());
  std::filesystem::create_directories("wan.tuned/vae");
  for (const char* source : {"wan.tuned", "wan.tuned/vae", "./wan.tuned/vae/.."}) {
    EXPECT_EQ(DefaultModelName(source), "wan.tuned") << source;
  }
}

}  // namespace
}  // namespace vaestream
