# For a repository of the SPIR-V translator. docs/ci.md explains it.
variables:
  CHOICE: --toolchain amd-staging --arch gfx942,amdgcnspirv
  GFXFORGE_REMOTE: $CI_REGISTRY_IMAGE/cache

default:
  image: $CI_REGISTRY_IMAGE/rocm:devel
  before_script:
    - mkdir -p ~/.docker
    - |
      echo "{\"auths\": {\"$CI_REGISTRY\": {\"username\": \"$CI_REGISTRY_USER\", \"password\": \"$CI_REGISTRY_PASSWORD\"}}}" > ~/.docker/config.json

publish:
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - gfxforge build $CHOICE --push
    - gfxforge image $CHOICE --push $CI_REGISTRY_IMAGE/rocm:devel

lit:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: 0
  script:
    - git worktree add --force --detach /tmp/base $CI_MERGE_REQUEST_DIFF_BASE_SHA
    - gfxforge test $CHOICE --suite translator --source translator=/tmp/base --json > /tmp/base.json || [ $? = 1 ]
    - gfxforge test $CHOICE --suite translator --source translator=. --baseline /tmp/base.json --junit lit.xml
    - gfxforge test $CHOICE --suite hip-basic --source translator=. --pack examples.bundle
  artifacts:
    when: always
    paths: [examples.bundle]
    reports:
      junit: lit.xml

gpu:
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  needs: [lit]
  tags: [amd-gpu]
  script:
    - gfxforge test --from examples.bundle --require ran --junit gpu.xml
  artifacts:
    when: always
    reports:
      junit: gpu.xml
