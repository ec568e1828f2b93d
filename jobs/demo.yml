description: A small build and test that needs only a shell and no network

params:
  name: {default: world, env: NAME, help: Whom the built program greets}

container:
  image: busybox:stable
  options: --network none

phases:
  - name: build
    run: |
      # A source, given with `extends`, may bring a greeting of its own.
      greeting=Hello
      [ ! -f greeting.txt ] || read -r greeting <greeting.txt
      printf 'echo "%s, $1!"\n' "$greeting" >greet.sh
      echo "greeting=$greeting" >>"$JOBRUN_OUTPUT"
      echo "built greet.sh"

  - name: test
    env:
      EXPECTED: ${{ phases.build.outputs.greeting }}, ${{ params.name }}!
    run: |
      set -- "$NAME"
      said=$(. ./greet.sh)
      echo "greet.sh says: $said"
      [ "$said" = "$EXPECTED" ]
      echo "The greeting is right." >>"$JOBRUN_SUMMARY"
