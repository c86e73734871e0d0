from graphcoder.cli.main import main

main()
