//! Tells the files of installed packages and of the standard library from other files.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

/// The top-level modules of the standard library that are written in Python.
const STANDARD: &str = "\
    _collections_abc _compat_pickle _compression _markupbase _py_abc _py_warnings _pydatetime \
    _pydecimal _pyio _pylong _pyrepl _sitebuiltins _strptime _threading_local _weakrefset abc \
    annotationlib argparse ast asyncio base64 bdb bisect bz2 cProfile calendar cmd code codecs \
    codeop collections colorsys compileall compression concurrent configparser contextlib \
    contextvars copy copyreg csv ctypes curses dataclasses datetime dbm decimal difflib dis \
    distutils doctest email encodings enum filecmp fileinput fnmatch fractions ftplib functools \
    genericpath getopt getpass gettext glob graphlib gzip hashlib heapq hmac html http imaplib \
    importlib inspect io ipaddress json keyword linecache locale logging lzma mailbox mimetypes \
    modulefinder multiprocessing netrc numbers opcode operator optparse os pathlib pdb pickle \
    pickletools pkgutil platform plistlib poplib posixpath pprint profile pstats pty py_compile \
    pydoc queue quopri random re reprlib rlcompleter runpy sched secrets selectors shelve shlex \
    shutil signal site smtplib socket socketserver sqlite3 sre_compile sre_constants sre_parse \
    ssl stat statistics string stringprep struct subprocess symtable sysconfig tarfile tempfile \
    textwrap threading timeit tkinter token tokenize tomllib trace traceback tracemalloc tty \
    types typing unittest urllib uuid venv warnings wave weakref webbrowser wsgiref xml xmlrpc \
    zipapp zipfile zipimport zoneinfo";

/// The top-level modules of packages that GPU jobs often use.
const WELL_KNOWN: &str = "\
    IPython OpenSSL PIL PyInstaller _distutils_hack _pytest absl accelerate aiohttp \
    albumentations anyio apex astropy attr attrs av awswrangler babel bitsandbytes blobfile \
    boto3 botocore bs4 cachetools captum catboost certifi cffi charset_normalizer chex click \
    clearml cloudpickle colossalai comet_ml composer compressed_tensors cryptography cudf cuml \
    cupy cupy_backends cupyx cutlass cv2 cycler dask datasets dateutil debugpy decord deepspeed \
    detectron2 dgl diffusers dill duckdb e3nn einops equinox fairscale fairseq faiss fastai \
    fastapi fbgemm_gpu ffcv filelock flash_attn flashinfer flask flax fsspec ftfy functorch \
    fvcore gcsfs gensim google gradio grpc gunicorn gym gymnasium h11 h5py haiku hf_xet horovod \
    httpcore httpx huggingface_hub hydra hypercorn idna ignite imageio imgaug ipykernel jax \
    jaxlib jinja2 joblib jsonschema jupyter_client jupyter_core keras kornia librosa lightgbm \
    lightning lightning_fabric lightning_utilities liger_kernel llvmlite lmdb loguru lxml \
    markupsafe matplotlib megatron ml_dtypes mlflow mmcv mmdet mmengine mmseg monai \
    more_itertools mpi4py mpmath msgpack msgspec multiprocess nemo networkx nibabel nltk numba \
    numexpr numpy nvidia nvtx omegaconf onnx onnxruntime open_clip openai opentelemetry \
    opt_einsum optax optimum optuna orbax packaging pandas peft pkg_resources pluggy polars \
    prometheus_client prompt_toolkit psutil pyarrow pycocotools pycuda pydantic pydantic_core \
    pydicom pygments pynvml pyparsing pyro pytest pytorch_lightning pytz rasterio ray rdkit \
    redis regex requests rich rmm s3fs s3transfer safetensors scipy seaborn \
    sentence_transformers sentencepiece sentry_sdk setuptools sglang shapely six skimage sklearn \
    soundfile soxr spacy sqlalchemy stable_baselines3 starlette statsmodels sympy tenacity \
    tensorboard tensorboardX tensordict tensorflow tensorrt tensorrt_llm threadpoolctl tifffile \
    tiktoken timm tinygrad tokenizers toolz torch torch_geometric torch_scatter torch_sparse \
    torch_tensorrt torch_xla torchao torchaudio torchcodec torchdata torchgen torchmetrics \
    torchrec torchrl torchtext torchtune torchvision tornado tqdm traitlets transformer_engine \
    transformers triton trl typeguard typer typing_extensions ultralytics unsloth urllib3 \
    uvicorn uvloop vllm wandb webdataset werkzeug wrapt xarray xformers xgboost xxhash yaml zarr \
    zmq";

/// How the files of PyInstaller's own loader begin.
const BUNDLE_LOADERS: [&str; 3] = ["pyi_rth_", "pyiboot", "pyimod"];

/// A file's path within the installed packages or the standard library. `None` for any other.
pub fn library_path(path: &str) -> Option<&str> {
    if let Some(path) = import_path(path) {
        let installed = path.strip_prefix("site-packages/").or_else(|| installed_path(path));
        return installed.or_else(|| standard_path(path)).or(is_known(path).then_some(path));
    }
    installed_path(path).or_else(|| standard_path(path))
}

pub(super) fn installed_path(path: &str) -> Option<&str> {
    after(path, "/site-packages/").or_else(|| after(path, "/dist-packages/"))
}

fn standard_path(path: &str) -> Option<&str> {
    Some(after(path, "/lib/python3").or_else(|| after(path, "/lib64/python3"))?.split_once('/')?.1)
}

/// The path of a file whose folder in `sys.path` does not tell whose it is. Traces and folded files
/// leave that folder out, and a PyInstaller bundle has one for all its code.
pub(super) fn import_path(path: &str) -> Option<&str> {
    let unpacked = || Some(after(path, "/_MEI")?.split_once('/')?.1);
    (!path.starts_with('/')).then_some(path).or_else(unpacked)
}

/// Such a path can be told only by its name.
fn is_known(import_path: &str) -> bool {
    static NAMES: LazyLock<FxHashSet<&str>> =
        LazyLock::new(|| STANDARD.split(' ').chain(WELL_KNOWN.split(' ')).collect());
    let top = top_module(import_path);
    top.starts_with("<frozen ")
        || top == "<built-in>"
        || NAMES.contains(top)
        || is_bundle_loader(top)
}

pub(super) fn is_bundle_loader(module: &str) -> bool {
    BUNDLE_LOADERS.iter().any(|start| module.starts_with(start))
}

pub(super) fn top_module(import_path: &str) -> &str {
    let first = import_path.split('/').next().unwrap_or_default();
    first.strip_suffix(".py").unwrap_or(first)
}

/// What follows the last `mark`, which starts with a slash.
fn after<'a>(path: &'a str, mark: &str) -> Option<&'a str> {
    // This is asked of millions of frames, and `rsplit_once` is slow to set up.
    let mut slashes = path.bytes().enumerate().rev().filter(|&(_, byte)| byte == b'/');
    slashes.find_map(|(index, _)| path[index..].strip_prefix(mark))
}
