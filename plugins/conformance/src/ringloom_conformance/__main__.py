from ringloom_conformance.command import main

main(prog_name="ringloom-conformance")
