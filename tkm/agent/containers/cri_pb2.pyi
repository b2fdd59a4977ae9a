from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ListContainersRequest(_message.Message):
    __slots__ = ("filter",)
    class Filter(_message.Message):
        __slots__ = ("label_selector",)
        class LabelSelectorEntry(_message.Message):
            __slots__ = ("key", "value")
            KEY_FIELD_NUMBER: _ClassVar[int]
            VALUE_FIELD_NUMBER: _ClassVar[int]
            key: str
            value: str
            def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
        LABEL_SELECTOR_FIELD_NUMBER: _ClassVar[int]
        label_selector: _containers.ScalarMap[str, str]
        def __init__(self, label_selector: _Optional[_Mapping[str, str]] = ...) -> None: ...
    FILTER_FIELD_NUMBER: _ClassVar[int]
    filter: ListContainersRequest.Filter
    def __init__(self, filter: _Optional[_Union[ListContainersRequest.Filter, _Mapping]] = ...) -> None: ...

class ListContainersResponse(_message.Message):
    __slots__ = ("containers",)
    class Container(_message.Message):
        __slots__ = ("id", "created_at")
        ID_FIELD_NUMBER: _ClassVar[int]
        CREATED_AT_FIELD_NUMBER: _ClassVar[int]
        id: str
        created_at: int
        def __init__(self, id: _Optional[str] = ..., created_at: _Optional[int] = ...) -> None: ...
    CONTAINERS_FIELD_NUMBER: _ClassVar[int]
    containers: _containers.RepeatedCompositeFieldContainer[ListContainersResponse.Container]
    def __init__(self, containers: _Optional[_Iterable[_Union[ListContainersResponse.Container, _Mapping]]] = ...) -> None: ...

class ContainerStatusRequest(_message.Message):
    __slots__ = ("container_id", "verbose")
    CONTAINER_ID_FIELD_NUMBER: _ClassVar[int]
    VERBOSE_FIELD_NUMBER: _ClassVar[int]
    container_id: str
    verbose: bool
    def __init__(self, container_id: _Optional[str] = ..., verbose: _Optional[bool] = ...) -> None: ...

class ContainerStatusResponse(_message.Message):
    __slots__ = ("status", "info")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CREATED: _ClassVar[ContainerStatusResponse.State]
        RUNNING: _ClassVar[ContainerStatusResponse.State]
        EXITED: _ClassVar[ContainerStatusResponse.State]
    CREATED: ContainerStatusResponse.State
    RUNNING: ContainerStatusResponse.State
    EXITED: ContainerStatusResponse.State
    class Metadata(_message.Message):
        __slots__ = ("attempt",)
        ATTEMPT_FIELD_NUMBER: _ClassVar[int]
        attempt: int
        def __init__(self, attempt: _Optional[int] = ...) -> None: ...
    class Mount(_message.Message):
        __slots__ = ("container_path", "host_path")
        CONTAINER_PATH_FIELD_NUMBER: _ClassVar[int]
        HOST_PATH_FIELD_NUMBER: _ClassVar[int]
        container_path: str
        host_path: str
        def __init__(self, container_path: _Optional[str] = ..., host_path: _Optional[str] = ...) -> None: ...
    class Status(_message.Message):
        __slots__ = ("metadata", "state", "created_at", "exit_code", "image_ref", "mounts")
        METADATA_FIELD_NUMBER: _ClassVar[int]
        STATE_FIELD_NUMBER: _ClassVar[int]
        CREATED_AT_FIELD_NUMBER: _ClassVar[int]
        EXIT_CODE_FIELD_NUMBER: _ClassVar[int]
        IMAGE_REF_FIELD_NUMBER: _ClassVar[int]
        MOUNTS_FIELD_NUMBER: _ClassVar[int]
        metadata: ContainerStatusResponse.Metadata
        state: ContainerStatusResponse.State
        created_at: int
        exit_code: int
        image_ref: str
        mounts: _containers.RepeatedCompositeFieldContainer[ContainerStatusResponse.Mount]
        def __init__(self, metadata: _Optional[_Union[ContainerStatusResponse.Metadata, _Mapping]] = ..., state: _Optional[_Union[ContainerStatusResponse.State, str]] = ..., created_at: _Optional[int] = ..., exit_code: _Optional[int] = ..., image_ref: _Optional[str] = ..., mounts: _Optional[_Iterable[_Union[ContainerStatusResponse.Mount, _Mapping]]] = ...) -> None: ...
    class InfoEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    STATUS_FIELD_NUMBER: _ClassVar[int]
    INFO_FIELD_NUMBER: _ClassVar[int]
    status: ContainerStatusResponse.Status
    info: _containers.ScalarMap[str, str]
    def __init__(self, status: _Optional[_Union[ContainerStatusResponse.Status, _Mapping]] = ..., info: _Optional[_Mapping[str, str]] = ...) -> None: ...
