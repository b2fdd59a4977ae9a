# The operator pushes and signs with the Secrets that learn.output names, so the cache's author must be able to use them.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tkm-output-author
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [tkm.io]
        apiVersions: ["*"]
        resources: [tritonkernelcaches]
        operations: [CREATE, UPDATE]
  matchConditions:
    # The service accounts decide whose code is signed.
    - name: new-output-or-teachers
      expression: >-
        object.spec.?learn.?output.hasValue() && (oldObject == null ||
          object.spec.learn.?output != oldObject.spec.?learn.?output ||
          object.spec.learn.?serviceAccounts != oldObject.spec.?learn.?serviceAccounts)
  variables:
    # Anyone who may create a Job can already use every Secret in the namespace.
    - name: mayRunJobs
      expression: authorizer.group('batch').resource('jobs').namespace(request.namespace).check('create').allowed()
  validations:
    - expression: >-
        !has(object.spec.learn.output.pushSecret) || variables.mayRunJobs ||
        authorizer.group('').resource('secrets').namespace(request.namespace)
          .name(object.spec.learn.output.pushSecret.name).check('get').allowed()
      message: the author of learn.output.pushSecret must be allowed to get that Secret, or to create Jobs
      reason: Forbidden
    - expression: >-
        !has(object.spec.learn.output.signingKey) || variables.mayRunJobs ||
        authorizer.group('').resource('secrets').namespace(request.namespace)
          .name(object.spec.learn.output.signingKey.name).check('get').allowed()
      message: the author of learn.output.signingKey must be allowed to get that Secret, or to create Jobs
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tkm-output-author
spec:
  policyName: tkm-output-author
  validationActions: [Deny]
