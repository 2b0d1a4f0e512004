PROTOS := $(sort $(shell find proto -name '*.proto'))
NANOPB_PROTOS := tensord/v1/tensord tensorflow/send_tensor tensorflow/tensor
# The messages of store.proto hold tensors, and so are read only as they stream.
PROTOBUF_C_PROTOS := $(filter-out tensord/v1/store,$(PROTOS:proto/%.proto=%))

GENERATED_HEADERS := $(PROTOBUF_C_PROTOS:%=$(GEN)/%.pb-c.h) $(NANOPB_PROTOS:%=$(GEN)/%.pb.h) \
  $(GEN)/descriptors.inc
PROTOBUF_C_OBJECTS := $(call objects,$(PROTOBUF_C_PROTOS:%=$(GEN)/%.pb-c.c))

# protobuf-c would cut a string at its first NUL, so it is told that they are bytes. The two are the
# same on the wire.
$(GEN)/bytes/%.proto: proto/%.proto
	@mkdir -p $(@D) && sed -E 's/^( *(repeated )?)string /\1bytes /' $< > $@

$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: $(PROTOS:proto/%=$(GEN)/bytes/%) | packages
	$(call say,PROTO) protoc-c -I$(GEN)/bytes --c_out=$(GEN) $*.proto

$(GEN)/%.pb.h: proto/%.proto | packages
	$(call say,PROTO) protoc -Iproto --nanopb_out=$(GEN) $<

# Older clients know reflection by another version's name. Nothing else differs.
OLD_REFLECTION := grpc/reflection/v1alpha/reflection.proto
$(GEN)/old/$(OLD_REFLECTION): proto/grpc/reflection/v1/reflection.proto
	@mkdir -p $(@D) && sed 's/\.v1;/.v1alpha;/' $< > $@

# What reflection serves: a FileDescriptorSet, as the numbers of a C array.
$(GEN)/descriptors.inc: $(PROTOS) $(GEN)/old/$(OLD_REFLECTION) | packages
	$(call say,PROTO) protoc -Iproto -I$(GEN)/old -o $(GEN)/descriptors $(PROTOS:proto/%=%) \
	  $(OLD_REFLECTION) && od -An -v -tu1 $(GEN)/descriptors | sed 's/[0-9]\+/&,/g' > $@

$(PROTOBUF_C_OBJECTS) $(call lto_objects,$(PROTOBUF_C_OBJECTS)): WARNINGS :=
